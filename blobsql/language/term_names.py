"""Plain names for what a query's terms find, such as the categories of an export."""

from blobsql.language import tree
from blobsql.language.parser import parse


def plain_name(expression: str) -> str:
    """Return a name in plain words for the blobs that match an expression, given by its text.

    `:fire_hydrant` gives "fire hydrant". A relation gives the name of its first side, whose blobs
    it scores.
    """
    return _name(parse(expression)) or "other"


def _name(node: tree.Node) -> str:
    match node:
        case tree.Phrase(text) | tree.Label(text):
            return text
        case tree.Bound(name):
            return name.replace("_", " ").strip()
        case tree.BlobId() | tree.ImageId():
            return f"like {node}"
        case tree.Sketch(settings):
            return " ".join(x.value for x in settings if isinstance(x.value, str)) or "sketch"
        case tree.Junction(operator, operands):
            names = dict.fromkeys(filter(None, map(_name, operands)))
            return f" {operator.lower()} ".join(names)
        case tree.Not():
            return ""
        case _:
            return _name(node.children()[0])
