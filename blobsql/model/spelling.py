"""Names and labels as people type them. `blobsql.fold` is the same rule in SQL."""

from unicodedata import normalize

_INVISIBLE = "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff"
_LOOKALIKES = str.maketrans("‘’‐‒–—−\\", "''-----/", _INVISIBLE)


def fold(text: str) -> str:
    """Return what is the same in all spellings of a name, a label or a path.

    They may differ in case, in how accents are composed, in their spaces, apostrophes, dashes and
    slashes, and in invisible marks.
    """
    return " ".join(normalize("NFKC", text).translate(_LOOKALIKES).lower().split())
