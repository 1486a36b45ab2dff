"""An image's metadata, as the text of a JSON object, which keeps every digit of its numbers."""

import json
from functools import lru_cache

FILE_NAMES = ("taken", "camera", "gps")  # what a file or its sidecar says; the rest is the user's


def joined(*objects: str) -> str:
    """Merge objects. A name may come twice, and PostgreSQL keeps its last value."""
    return "{" + ", ".join(text[1:-1] for text in objects if text != "{}") + "}"


def users(meta: str) -> str:
    """Return the user's part of an object, in a form that is the same for equal ones."""
    return _selected(meta, from_file=False)


def files(meta: str) -> str:
    """Return the file's part, in the same form."""
    return _selected(meta, from_file=True)


@lru_cache(maxsize=16)
def _selected(meta: str, from_file: bool) -> str:
    kept = {name: x for name, x in json.loads(meta).items() if (name in FILE_NAMES) == from_file}
    return json.dumps(kept, ensure_ascii=False, sort_keys=True)
