"""An image's metadata, handled as the text of a JSON object so that numbers keep every digit."""

import json
from functools import lru_cache

# The fields that are read from a file or its sidecar. All other fields are the user's.
FILE_FIELDS = ("taken", "camera", "gps")


def merged(*objects: str) -> str:
    """Concatenate JSON objects. A field may then occur twice; PostgreSQL keeps its last value."""
    return "{" + ", ".join(text[1:-1] for text in objects if text != "{}") + "}"


def user_fields(meta: str) -> str:
    """Return the user's fields of an object, in a canonical form that can be compared as text."""
    return _selected(meta, from_file=False)


def file_fields(meta: str) -> str:
    """Return the fields that come from the file, in the same canonical form."""
    return _selected(meta, from_file=True)


@lru_cache(maxsize=16)
def _selected(meta: str, from_file: bool) -> str:
    kept = {name: x for name, x in json.loads(meta).items() if (name in FILE_FIELDS) == from_file}
    return json.dumps(kept, ensure_ascii=False, sort_keys=True)
