"""Normalise a phrase, so that the many ways of typing or pasting it give the same tokens."""

import re
import unicodedata

from blobsql.errors import PhraseError

_MOST_CHARACTERS = 500

# Soft hyphens, zero-width spaces and marks of direction. Joiners stay, for Persian and emoji.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
# Ligatures, and wide or narrow forms. NFKC of the whole phrase would also take Thai letters apart.
_VARIANTS = re.compile("[\ufb00-\ufb06\uff01-\uffee]+")


def normalize(phrase: str) -> str:
    """Return a phrase in lower case, with composed accents and single spaces."""
    if len(phrase) > _MOST_CHARACTERS:
        raise too_long(phrase, f"{len(phrase):,} characters", _MOST_CHARACTERS)
    text = _INVISIBLE.sub("", phrase).replace("’", "'")
    text = _VARIANTS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    text = " ".join(unicodedata.normalize("NFC", text.lower()).split())
    if not text:
        raise refusal(phrase, "the phrase is empty", "Say what to look for, as in 'a red car'.")
    if {"Cc", "Cs"}.intersection(map(unicodedata.category, text)):
        raise refusal(phrase, "the phrase has a character that is not text", "Type it again.")
    return text


def too_long(phrase: str, length: str, limit: int) -> PhraseError:
    return refusal(
        phrase,
        f"the phrase is too long ({length}; the limit is {limit})",
        "Describe one thing in each phrase, and join the phrases with AND.",
    )


def refusal(phrase: str, message: str, hint: str) -> PhraseError:
    error = PhraseError(message, hint=hint)
    error.phrase = phrase
    return error
