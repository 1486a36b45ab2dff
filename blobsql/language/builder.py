"""Build queries in Python: `like("dog") & ~near("dog", "car") | (count(12) >= 2)`."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from hashlib import blake2b
from operator import index
from typing import SupportsIndex, TypeAlias

from blobsql.errors import UsageError
from blobsql.language import tree
from blobsql.model.blob import Blob
from blobsql.text import quoted

Example: TypeAlias = SupportsIndex | str | Blob | tree.Example
Expression: TypeAlias = Example | tree.Query  # an example stands for `like` of it


def like(example: Example, /, **settings: tree.Value) -> tree.Like:
    """Match the blob most like `example`: words, a blob id, a Blob, a `":name"`, or a sketch.

    `settings` are feature weights, `min_area`, `max_area` and `center`.
    """
    node = _example(example)
    return tree.Like(node, _settings(settings), bare=isinstance(node, tree.Phrase))


def phrase(words: str) -> tree.Phrase:
    """Take text as words, even if it reads as an id or a name, as "b52" does."""
    return tree.Phrase(" ".join(words.split()))


def scene(words: str) -> tree.Scene:
    """Match the whole picture against words."""
    return tree.Scene(" ".join(words.split()))


def blend(*operands: Expression) -> tree.Blend:
    """Take the weighted geometric mean, as in `blend(scene("dawn"), like("boat").weight(0.3))`."""
    return tree.Blend(tuple(map(_expression, operands)))


def taken(period: str | int | date) -> tree.Condition:
    """Match the photos of a year, month or day: 2021, "2021-08", a date, or "2019..2021"."""
    return tree.Condition(
        "taken", f"{period:%Y-%m-%d}" if isinstance(period, date) else str(period)
    )


def named(words: str) -> tree.Condition:
    """Match the images that have all these words in their path, key or metadata."""
    return tree.Condition("named", " ".join(words.split()))


def label(name: str) -> tree.Label:
    """Match the blobs that have a label."""
    return tree.Label(" ".join(str(name).split()))


def same(formula: Expression) -> tree.Same:
    """Match one blob against a whole formula, as in `same(like("car") & sketch(color="red"))`."""
    return tree.Same(_expression(formula))


def count(things: Expression) -> "Counted":
    """Count different things. Compare it in parentheses: `(count("dog") >= 2) & like("sofa")`."""
    return Counted(_expression(things))


@dataclass(frozen=True, eq=False)
class Counted:
    """The result of `count(...)`, which becomes a query when it is compared with a number."""

    operand: tree.Query

    def __ge__(self, number: SupportsIndex) -> tree.Count:
        return tree.Count(self.operand, ">=", index(number))

    def __gt__(self, number: SupportsIndex) -> tree.Count:
        return tree.Count(self.operand, ">", index(number))

    def __le__(self, number: SupportsIndex) -> tree.Count:
        return tree.Count(self.operand, "<=", index(number))

    def __lt__(self, number: SupportsIndex) -> tree.Count:
        return tree.Count(self.operand, "<", index(number))

    def __eq__(self, number: SupportsIndex) -> tree.Count:  # type: ignore[override]
        return tree.Count(self.operand, "=", index(number))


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


def _relation(name: str) -> Callable[[Expression, Expression], tree.Related]:
    def related(first: Expression, second: Expression) -> tree.Related:
        return tree.Related(name, _expression(first), _expression(second))

    related.__name__ = related.__qualname__ = name
    related.__doc__ = f"Match a `first` thing that is in the relation {name} to a `second`."
    return related


left_of, right_of = _relation("left_of"), _relation("right_of")
above, below = _relation("above"), _relation("below")
near, touches, inside = _relation("near"), _relation("touches"), _relation("inside")


def _expression(given: Expression) -> tree.Query:
    return given if isinstance(given, tree.Query) else _example(given).as_query()


def _example(example: Example) -> tree.Example:
    if isinstance(example, tree.Example):
        return example
    if isinstance(example, str):
        if (stored := tree.reference(example)) is not None:
            return stored
        return _bound(example) if example.startswith(":") else phrase(example)
    if isinstance(whole := getattr(example, "whole", None), Blob):  # a Segmentation
        example = whole
    if not isinstance(example, Blob):
        return tree.BlobId(index(example))
    if example.id is not None:
        return tree.BlobId(example.id)
    digest = blake2b(example.to_json().encode(), digest_size=6).hexdigest()
    return tree.Bound(f"blob_{digest}", example)


def _bound(text: str) -> tree.Bound:
    """Return the node for a `:name`, given with or without its colon."""
    return tree.Bound(_name(text.removeprefix(":")))


def _settings(settings: dict[str, tree.Value]) -> tuple[tree.Setting, ...]:
    return tuple(tree.Setting(_name(name), value) for name, value in settings.items())


def _name(text: str) -> str:
    if not text.isidentifier():
        hint = "Begin with a letter, and use letters, digits and _."
        raise UsageError(f"{quoted(text)} is not a name", hint=hint)
    return tree.folded(text)
