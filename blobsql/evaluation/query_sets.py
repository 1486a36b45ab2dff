"""Query sets: templates that are filled from each query image, and rules to choose its blobs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import exp, sqrt
from typing import NamedTuple, TypeAlias

from blobsql.errors import UsageError, suggestion
from blobsql.language import tree
from blobsql.language.parser import parse
from blobsql.model.blob import Blob
from blobsql.text import quoted

SETS = {
    "whole": "like(:image)",
    "blob": "like(:blob)",
    "background": "like(:blob, background=1)",
    "two-blobs": "like(:blob) AND like(:other) WEIGHT 0.5",
    "center": "like(:center, center=true)",
}
SLOTS = ("image", "blob", "other", "center")

_SPREAD = 0.2  # of the picture: how far from its middle a subject usually lies
_MARGIN = 0.02  # of the picture: a blob this near an edge touches it


def enclosed(blob: Blob) -> float:
    """Score a blob as the likely subject: large, near the middle, and clear of the edges."""
    left, top, right, bottom = blob.box
    edges = sum(gap < _MARGIN for gap in (left, top, 1 - right, 1 - bottom))
    offset = (blob.x - 0.5) ** 2 + (blob.y - 0.5) ** 2
    return sqrt(blob.area) * exp(-offset / (2 * _SPREAD**2)) / (1 << edges)


def textured(blob: Blob) -> float:
    """Score a blob as `enclosed` does, times its contrast, to favour stripes and spots."""
    if blob.contrast is None:
        raise UsageError(
            'the rule "textured" needs contrast, which this recipe does not measure',
            hint='Use the rule "enclosed" or "largest".',
        )
    return enclosed(blob) * blob.contrast


Rule: TypeAlias = Callable[[Blob], float]
RULES: dict[str, Rule] = {"enclosed": enclosed, "textured": textured, "largest": lambda x: x.area}


class Template(NamedTuple):
    """A query, and the SLOTS that it uses, in the order of its text."""

    text: str
    slots: tuple[str, ...]


def parse_sets(sets: str | Iterable[str] | Mapping[str, str]) -> dict[str, Template]:
    """Return query sets by name. Each is given as a name from SETS or as a query's text."""
    given = [sets] if isinstance(sets, str) else sets
    named = given if isinstance(given, Mapping) else {text: text for text in given}
    if not named:
        raise UsageError("no query set was given")
    return {name: _parse_template(text) for name, text in named.items()}


def _parse_template(text: str) -> Template:
    if "(" not in text and ":" not in text and text not in SETS:
        raise UsageError(f"unknown query set {quoted(text)}{suggestion(text, SETS)}")
    text, names = SETS.get(text, text), []
    for node in parse(text).walk():
        if isinstance(node, tree.Center) and node.image == tree.Bound("image"):
            names.append("center")
        elif isinstance(node, tree.Bound):
            names.append(node.name)
    if not (slots := tuple(name for name in names if name in SLOTS)):
        hint = f"Use one of {', '.join(f':{slot}' for slot in SLOTS)}."
        raise UsageError(f"{quoted(text)} takes nothing from the query image", hint=hint)
    return Template(text, slots)


def find_rule(name: str) -> Rule:
    """Return the rule with this name in RULES, or raise UsageError."""
    if name not in RULES:
        raise UsageError(f"unknown rule {quoted(name)}{suggestion(name, RULES)}")
    return RULES[name]


class SlotValue(NamedTuple):
    """A slot's example, such as "b12" or "i42", and the share of its picture that it covers."""

    binding: str
    area: float


def choose_examples(image_id: int, blobs: Sequence[Blob], rule: Rule) -> dict[str, SlotValue]:
    """Return an image's example for each of SLOTS. Without blobs, it has only "image".

    "blob" is the best by `rule`. "other" is the largest of the rest, or "blob" again if it is
    alone.
    """
    chosen = {}
    if blobs:
        chosen["center"] = max(blobs, key=lambda blob: blob.center)
        chosen["blob"] = first = max(blobs, key=rule)
        chosen["other"] = max(blobs, key=lambda blob: (blob is not first, blob.area))
    found = {slot: SlotValue(f"b{blob.id}", blob.area) for slot, blob in chosen.items()}
    return found | {"image": SlotValue(f"i{image_id}", 1.0)}
