"""Look sources up by the names that people type: a key, or the end of a path."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Set
from unicodedata import normalize
from urllib.parse import unquote

from blobsql import paths
from blobsql.errors import UsageError
from blobsql.model.spelling import fold
from blobsql.store import sources
from blobsql.store.session import Session
from blobsql.store.sources import SourceRow
from blobsql.text import quoted, storable

_ABSOLUTE_PATH = re.compile(r"(file:|[a-z]:|~)?/")


def find_sources(
    session: Session, collection: str | None, names: Set[str], strict: bool = False
) -> dict[str, list[SourceRow]]:
    """Return the sources that match each name, leaving out the names that match none.

    A whole key is preferred to the end of a path, and an exact match to one that differs in case or
    Unicode form. If `strict`, a key's case must match, and a path from another machine matches
    nothing.
    """
    names = set(filter(storable, names))
    if not names:
        return {}
    rows = sources.named(session, collection, names | set(map(posixpath.basename, names)))
    by_name = _group_by_names(rows, lambda x: _path_suffixes(x.path or ""))
    by_name |= _group_by_names(rows, lambda x: [x.key])
    found = {name: by_name[name] for name in names if name in by_name}
    if others := names - found.keys():
        found |= _find_loosely(session, collection, others, strict)
    return found


def find_images(session: Session, collection: str | None, names: Set[str]) -> dict[str, set[int]]:
    """Return the ids of the images that match each name, as `find_sources` matches them."""
    found = find_sources(session, collection, names)
    return {name: {x.image_id for x in matches} for name, matches in found.items()}


def require_one_image(name: str, matches: list[SourceRow]) -> list[SourceRow]:
    """Return a name's matching sources. Raise UsageError unless they are all of one image."""
    if not matches:
        hint = "Give a key, or the end of a path, from blobsql.sources."
        raise UsageError(f"no image is called {quoted(name, 500)}", hint=hint)
    if (count := len({x.image_id for x in matches})) > 1:
        some = ", ".join(quoted(f"{x.collection}: {x.key}", 500) for x in matches[:3])
        raise UsageError(
            f"{count} images are called {quoted(name, 500)}",
            f"They include {some}.",
            "Give more of the path, or the collection.",
        )
    return matches


def _find_loosely(
    session: Session, collection: str | None, names: Set[str], strict: bool
) -> dict[str, list[SourceRow]]:
    """Match names regardless of case, accents' encoding and the like, as `spelling.fold` does.

    Absolute paths from another machine are matched without the folder that they all share. The
    longest suffix that matches any source decides.
    """
    folded = {name: fold(_unquoted(name)).removeprefix("./") for name in names}
    rows = sources.named_loosely(session, collection, filter(storable, map(_unquoted, names)))
    by_path = _group_by_names(rows, lambda x: _path_suffixes(fold(x.path or "")))
    if strict:
        by_key = _group_by_names(rows, lambda x: [normalize("NFC", x.key)])
        matches = {x: by_key.get(normalize("NFC", x)) or by_path.get(folded[x]) for x in names}
        return {name: some for name, some in matches.items() if some}

    by_name = by_path | _group_by_names(rows, lambda x: [fold(x.key)])
    foreign = {
        name
        for name, path in folded.items()
        if _ABSOLUTE_PATH.match(path) and _is_from_another_machine(name)
    }
    shared = posixpath.commonprefix([folded[name] for name in foreign]).rpartition("/")[0]
    found = {}
    for name, path in folded.items():
        shortest = len(path) - len(shared) - 1 if name in foreign else len(path)
        if suffixes := [x for x in _path_suffixes(path) if len(x) >= shortest and x in by_name]:
            found[name] = by_name[suffixes[0]]
    return found


def _group_by_names(
    rows: list[SourceRow], names_of: Callable[[SourceRow], Iterable[str]]
) -> dict[str, list[SourceRow]]:
    found: dict[str, list[SourceRow]] = {}
    for source in rows:
        for name in names_of(source):
            found.setdefault(name, []).append(source)
    return found


def _unquoted(name: str) -> str:
    return unquote(name) if name.startswith("file:") else name


def _is_from_another_machine(name: str) -> bool:
    """Return whether an absolute path's folder does not exist on this machine."""
    return not name.startswith("/") or paths.is_absent(posixpath.dirname(name))


def _path_suffixes(path: str) -> Iterator[str]:
    """Yield a path, and what is left after each of its slashes."""
    while path:
        yield path
        path = path.partition("/")[2]
