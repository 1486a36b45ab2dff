"""Identify the search that a round of judgements is about, however its query was written."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from hashlib import blake2b
from typing import Any, NamedTuple

from blobsql.errors import UsageError
from blobsql.language import tree
from blobsql.language.bindings import Marks, Target, Targets, targets
from blobsql.language.parser import parse
from blobsql.language.query_errors import located
from blobsql.model.blob import Blob
from blobsql.model.spelling import fold
from blobsql.store import blobs, saved_names
from blobsql.store.saved_names import SavedName
from blobsql.store.session import Session
from blobsql.text import quoted, storable


class Search(NamedTuple):
    """A query in its standard form, its variant, and the images that its examples came from.

    The variant is empty for a query that has no :name and no filter.
    """

    query: str
    variant: str
    examples: list[int]


def identify(
    session: Session, collection: str, text: str, bindings: Mapping[str, Any], only: str
) -> Search:
    """Return the search for a query with its bindings. `only` describes any filter on it."""
    if not storable(only):
        raise UsageError(f"{quoted(only)} can't describe a filter")
    query = parse(text)
    with located(text):
        found = targets(query, bindings)
    names = [x.name for x in found.values() if isinstance(x, tree.Bound)]
    saved = {x.name: x for x in saved_names.find(session, names, collection)}

    parts = [f"only {fold(only)}"] if fold(only) else []
    used = [x.example for x in query.walk() if isinstance(x, tree.Like)]
    if meanings := [_meaning(found[x], found, saved) for x in used if _has_name(x)]:
        parts.append(f"marks {blake2b(repr(meanings).encode(), digest_size=6).hexdigest()}")
    examples = example_images(session, found.values())
    examples |= saved_names.source_images(session, collection, names)
    return Search(str(_standard_form(query)), ", ".join(parts), sorted(examples))


def example_images(session: Session, examples: Iterable[object]) -> set[int]:
    """Return the ids of the images of those examples that are stored blobs or images."""
    nodes = [x.image if isinstance(x, tree.Center) else x for x in examples]
    rows = blobs.by_id(session, {x.id for x in nodes if isinstance(x, tree.BlobId)}, None)
    owners = {row["image_id"] for row in rows.values()}
    return owners | {x.id for x in nodes if isinstance(x, tree.ImageId)}


def _has_name(example: tree.Example) -> bool:
    return any(isinstance(x, tree.Bound) for x in example.walk())


def _meaning(target: Target, found: Targets, saved: Mapping[str, SavedName]) -> str:
    """Describe what a :name stands for. The order of its marks doesn't matter."""
    match target:
        case Marks(good, bad, words, base):
            kinds = (good, bad, [x for x in (words, base) if x is not None])
            return repr([sorted(_meaning(found[x], found, saved) for x in some) for some in kinds])
        case Blob():
            return repr(sorted(target.descriptors.items()))
        case tree.Bound(name) if name in saved:
            example = saved[name].example
            return repr((sorted(example.descriptors.items()), example.curve and [*example.curve]))
    return str(target)


def _standard_form(part: Any) -> Any:
    """Return a query, or any part of one, with its phrases bare and other examples in like()."""
    if isinstance(part, tree.Like):
        return replace(part, bare=isinstance(part.example, tree.Phrase))
    if isinstance(part, tree.Query):
        return replace(
            part, **{x.name: _standard_form(getattr(part, x.name)) for x in fields(part)}
        )
    return tuple(map(_standard_form, part)) if isinstance(part, tuple) else part
