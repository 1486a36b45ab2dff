"""Read what a caller bound to a query's names."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from blobsql.errors import UsageError
from blobsql.language import tree
from blobsql.language.faults import Fault
from blobsql.model.blob import Blob


class Marks(NamedTuple):
    """A binding to learn from: any of `good`, `bad` and `words`."""

    given: Mapping[str, Any]

    def stored(self) -> tree.Example | None:
        """Return the first stored blob or image among them."""
        marks = (self.given.get(name) for name in ("good", "bad"))
        each = (x for some in marks for x in (some if isinstance(some, list) else [some]))
        return next(filter(None, map(_stored, each)), None)


Target: TypeAlias = tree.Example | Blob | Marks  # a name that is left is a saved example's


def targets(query: tree.Query, bindings: object) -> dict[tree.Example, Target]:
    """Return each of a query's different examples, with its binding read if it has one."""
    if not isinstance(bindings, Mapping | None):
        raise UsageError("bindings must be an object", hint='For example: {"tiger": 12}')
    named = {tree.folded(name.removeprefix(":")): value for name, value in (bindings or {}).items()}
    if len(named) < len(bindings or {}):
        raise UsageError("a name is bound twice", hint="Names ignore case.")
    nodes = dict.fromkeys(x.example for x in query.walk() if isinstance(x, tree.Like))
    return {node: _target(node, named) for node in nodes}


def unbound(node: tree.Example, name: str) -> Fault:
    return Fault(node.span, f"unbound name :{name}", "; bind it, or save an example under it")


def _target(node: tree.Example, bindings: dict[str, Any]) -> Target:
    """Read 12 or "b12", "i42", a blob, marks, or a picture's {"whole": …, "center": …}."""
    center = isinstance(node, tree.Center)
    named = node.image if isinstance(node, tree.Center) else node
    if not isinstance(named, tree.Bound) or not (center or named.name in bindings):
        return node
    if named.name not in bindings:
        raise unbound(node, named.name)
    value = bindings[named.name]
    if isinstance(stored := _stored(value), tree.ImageId):
        return tree.Center(stored) if center else stored
    if isinstance(value, dict) and "whole" in value:
        if (value := value.get("center" if center else "whole")) is None:
            raise Fault(node.span, f"{node} has no blob")
    elif center:
        raise Fault(node.span, f"{node} needs an image", '; bind one such as "i42"')
    elif isinstance(value, dict) and value.keys() & {"good", "bad", "words"}:
        return Marks(value)
    try:
        return stored or Blob.from_json(value)
    except UsageError:
        advice = '; bind a blob id, an image such as "i42", a blob as JSON, or marks'
        raise Fault(node.span, f"malformed binding for {node}", advice) from None


def _stored(value: object) -> tree.BlobId | tree.ImageId | None:
    return tree.reference(str(value), tree.BlobId) if isinstance(value, int | str) else None
