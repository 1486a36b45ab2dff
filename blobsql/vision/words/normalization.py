"""Normalise a phrase, so that the many ways of typing or pasting it give the same tokens."""

import re
import unicodedata

from blobsql.errors import PhraseError

MAX_CHARACTERS = 500

# Soft hyphens, zero-width spaces, marks of direction and variation selectors. Joiners stay, for
# Persian and emoji.
_INVISIBLE = re.compile(
    "[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe00-\ufe0f\ufeff"
    "\U000e0100-\U000e01ef]"
)
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# Ligatures, and wide or narrow forms. NFKC of the whole phrase would also take Thai letters apart.
_VARIANTS = re.compile("[\ufb00-\ufb06\uff01-\uffee]+")


def normalize(phrase: str) -> str:
    """Return a phrase in lower case, with composed accents and single spaces."""
    if len(phrase) > MAX_CHARACTERS:
        raise too_long(phrase, f"{len(phrase):,} characters", MAX_CHARACTERS)
    if _NOT_TEXT.search("".join(phrase.split())):
        raise refusal(phrase, "the phrase has a character that is not text", "Type it again.")
    if not (text := cleaned(phrase.lower().replace("’", "'"))):
        raise refusal(phrase, "the phrase is empty", "Say what to look for, as in 'a red car'.")
    return text


def cleaned(text: str) -> str:
    """Return text with composed accents and single spaces, and without what can't be seen."""
    text = _NOT_TEXT.sub(" ", _INVISIBLE.sub("", text))
    text = _VARIANTS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return " ".join(unicodedata.normalize("NFC", text).split())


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
