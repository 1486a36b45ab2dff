"""Parse `bindings`: the blobs, images or marks that a caller gives for a query's :names."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from blobsql.errors import UsageError
from blobsql.language import tree
from blobsql.language.query_errors import SpanError
from blobsql.model.blob import Blob
from blobsql.text import quoted
from blobsql.vision.learning import MOST_MARKS


class Marks(NamedTuple):
    """A binding to learn from: good and bad examples, and a phrase or a saved name to extend."""

    good: list[tree.Example]
    bad: list[tree.Example]
    words: tree.Phrase | None
    base: tree.Bound | None


# What an example refers to once its binding is read. An unbound :name refers to a saved example.
Target: TypeAlias = tree.Example | Blob | Marks
Targets: TypeAlias = dict[tree.Example, Target]

_KINDS = '; bind a blob id, an image such as "i42", a blob as JSON, or {"good": […], "bad": […]}'


def targets(query: tree.Query, bindings: object) -> Targets:
    """Map each example in a query to what it refers to: its binding, or else itself."""
    if not isinstance(bindings, Mapping | None):
        raise UsageError("bindings must be an object", hint='For example: {"tiger": 12}')
    named = {tree.folded(name): value for name, value in (bindings or {}).items()}
    if len(named) < len(bindings or {}):
        raise UsageError("a name is bound twice", hint="Names ignore case.")
    found: Targets = {}
    for node in dict.fromkeys(x.example for x in query.walk() if isinstance(x, tree.Like)):
        match node:
            case tree.Bound(name) if _is_marks(named.get(name)):
                found[node] = _marks(node, named[name], found)
            case tree.Bound(name) | tree.Center(tree.Bound(name)) if name in named:
                found[node] = _target(node, named[name])
            case tree.Center(tree.Bound(name)):
                raise unbound(node, name)
            case _:
                found[node] = node
    return found


def listed(name: tree.Bound, values: object, found: Targets) -> list[tree.Example]:
    """Return an example node for each mark in `values`, and add each node's target to `found`."""
    if not isinstance(values, list):
        raise SpanError(name.span, f"{name} must be a list of marks")
    if len(values) + sum(isinstance(x, _Mark) for x in found) > MOST_MARKS:
        raise SpanError(name.span, f"{name} passes the limit of {MOST_MARKS:,} marks")
    nodes: list[tree.Example] = []
    for place, value in enumerate(values):
        nodes.append(node := _Mark(f"{name.name}[{place}]", span=name.span))
        saved = isinstance(value, str) and value.startswith(":") and value[1:].isidentifier()
        found[node] = tree.Bound(tree.folded(value)) if saved else _target(node, value)
    return nodes


def unbound(node: tree.Example, name: str) -> SpanError:
    return SpanError(node.span, f"unbound name :{name}", "; bind it, or save an example under it")


class _Mark(tree.Bound):
    """A name for one of a list of marks, such as :q.good[0]."""


def _is_marks(value: object) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint(Marks._fields)


def _marks(node: tree.Bound, given: dict[str, Any], found: Targets) -> Marks:
    if others := given.keys() - Marks._fields:
        raise SpanError(
            node.span, f"{node} has {quoted(min(others))}", "; give good, bad, words and base"
        )
    good, bad = (
        listed(tree.Bound(f"{node.name}.{kind}", span=node.span), given.get(kind) or [], found)
        for kind in ("good", "bad")
    )
    if not isinstance(words := given.get("words") or "", str):
        raise SpanError(node.span, f"the words of {node} must be text")
    if not isinstance(name := given.get("base") or "", str):
        raise SpanError(node.span, f"the base of {node} must be a saved name")
    phrase = base = None
    if words.split():
        phrase = tree.Phrase(" ".join(words.split()), span=node.span)
        found.setdefault(phrase, phrase)
    if name:
        base = _Mark(f"{node.name}.base", span=node.span)
        found[base] = tree.Bound(tree.folded(name))
    return Marks(good, bad, phrase, base)


def _target(node: tree.Example, value: Any) -> Target:
    """Read 12 or "b12", "i42", a blob, or a picture's {"whole": …, "center": …}."""
    center = isinstance(node, tree.Center)
    stored = tree.reference(str(value), tree.BlobId) if isinstance(value, int | str) else None
    if isinstance(stored, tree.ImageId):
        return tree.Center(stored) if center else stored
    if isinstance(value, dict) and "whole" in value:
        if (value := value.get("center" if center else "whole")) is None:
            raise SpanError(node.span, f"{node} has no blob")
    elif center:
        raise SpanError(node.span, f"{node} needs an image", '; bind one such as "i42"')
    try:
        return Blob.from_json(value) if stored is None else stored
    except UsageError:
        raise SpanError(node.span, f"malformed binding for {node}", _KINDS) from None
