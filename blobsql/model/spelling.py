"""Normalize names and labels for comparison. `blobsql.fold` is the same rule in SQL."""

from unicodedata import normalize

_INVISIBLE = "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff"
_LOOKALIKES = str.maketrans("‘’‐‒–—−\\", "''-----/", _INVISIBLE)


def fold(text: str) -> str:
    """Return a normal form that all spellings of a name, a label or a path share.

    Spellings may differ in case, in how accents are composed, in their spaces, apostrophes, dashes
    and slashes, and in invisible marks.
    """
    return " ".join(normalize("NFKC", text).translate(_LOOKALIKES).lower().split())
