"""Build queries in Python: `like(1) & (like(2) | left_of(3, 4))`."""

from collections.abc import Callable
from hashlib import blake2b
from operator import index
from typing import SupportsIndex, TypeAlias

from blobsql.errors import UsageError
from blobsql.language import tree
from blobsql.model.blob import Blob
from blobsql.text import quoted

Example: TypeAlias = SupportsIndex | str | Blob | tree.Example


def like(example: Example, /, **settings: tree.Value) -> tree.Like:
    """Match the blob most like `example`: a blob id, a Blob, a `":name"` to bind, or a sketch.

    `settings` are feature weights, `min_area` and `center`.
    """
    return tree.Like(_example(example), _settings(settings))


def sketch(**attributes: tree.Value) -> tree.Sketch:
    """Describe a blob, as in `sketch(color="orange", x=0.5)`."""
    return tree.Sketch(_settings(attributes))


def image(image_id: SupportsIndex) -> tree.ImageId:
    """Name a whole stored image, as an example or as the value of a binding."""
    return tree.ImageId(index(image_id))


def center(of: SupportsIndex | str | tree.ImageId) -> tree.Center:
    """Name the centre blob of an image, given by its id or by a `":name"` to bind."""
    if isinstance(of, str):
        return tree.Center(_bound(of))
    return tree.Center(of if isinstance(of, tree.ImageId) else image(of))


def _relation(name: str) -> Callable[[Example | tree.Like, Example | tree.Like], tree.Related]:
    def related(first: Example | tree.Like, second: Example | tree.Like) -> tree.Related:
        p, q = (x if isinstance(x, tree.Like) else like(x) for x in (first, second))
        return tree.Related(name, p, q)

    related.__name__ = related.__qualname__ = name
    related.__doc__ = f"Match two blobs, like `first` and like `second`, in the relation {name}."
    return related


left_of, right_of = _relation("left_of"), _relation("right_of")
above, below = _relation("above"), _relation("below")
near, touches, inside = _relation("near"), _relation("touches"), _relation("inside")


def _example(example: Example) -> tree.Example:
    if isinstance(example, tree.Example):
        return example
    if isinstance(example, str):
        return tree.reference(example) or _bound(example)
    if isinstance(whole := getattr(example, "whole", None), Blob):  # a Segmentation
        example = whole
    if not isinstance(example, Blob):
        return tree.BlobId(index(example))
    if example.id is not None:
        return tree.BlobId(example.id)
    digest = blake2b(example.to_json().encode(), digest_size=6).hexdigest()
    return tree.Bound(f"blob_{digest}", example)


def _bound(text: str) -> tree.Bound:
    return tree.Bound(_name(text.removeprefix(":")))


def _settings(settings: dict[str, tree.Value]) -> tuple[tree.Setting, ...]:
    return tuple(tree.Setting(_name(name), value) for name, value in settings.items())


def _name(text: str) -> str:
    if not text.isidentifier():
        raise UsageError(f"{quoted(text)} is not a name", hint="Use letters, digits and _.")
    return tree.folded(text)
