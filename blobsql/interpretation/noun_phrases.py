"""Find the things that a text names: the runs of words between its function words and verbs."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from blobsql.interpretation import word_classes as words
from blobsql.interpretation.lexer import Token

_LIST_WORDS = words.AND | words.OR | words.WITH | words.ARTICLES | words.FILLER
FUNCTION_WORDS = _LIST_WORDS | words.PREPOSITIONS | words.OTHER_FUNCTION_WORDS
FUNCTION_WORDS |= words.NO | words.WITHOUT | words.WITHOUT_AFTER
_NOT_VERBS = words.NOUNS_LIKE_VERBS | words.ADJECTIVES
_BEFORE_IDLE_OF = _LIST_WORDS | words.QUANTITIES  # "of" says nothing after these, as in "a pair of"
_MAX_COUNT = 20


class NounPhrase(NamedTuple):
    """The tokens from `start` up to `end`, which name a thing or a kind of picture.

    `text` leaves out a number, which is in `how_many` with its comparison, such as (">=", 3).
    The comparison of a bare number is "about".
    """

    text: str
    start: int
    end: int
    is_thing: bool
    how_many: tuple[str, int] | None = None


def find(tokens: Sequence[Token], nouns: Set[str]) -> list[NounPhrase]:
    """Return the noun phrases of some tokens. A plural of one of the `nouns` is made singular."""
    found, start = [], 0
    while start < len(tokens):
        count, first = _count_at(tokens, start)
        end = _end_of_phrase(tokens, first)
        # The 32 of "32 inch tv" is no count, since what follows it is not plural.
        if count and not (end > first and (count[1] == 1 or _is_plural(tokens[end - 1].text))):
            count, first, end = None, start, _end_of_phrase(tokens, start)
        if end > first:
            phrase = [token.text for token in tokens[first:end]]
            text = _singular(phrase, nouns, counted=bool(count and count[1] > 1))
            found.append(NounPhrase(text, start, end, _is_thing(phrase, nouns), count))
        start = max(end, start + 1)
    return found


def words_left_over(tokens: Sequence[Token], things: Sequence[NounPhrase]) -> int:
    """Count the words that say more than which things are there: verbs, places, colours and so on.

    "A cup and a fork" has none, and "a woman in a red dress" has two.
    """
    named = {place for thing in things for place in range(thing.start, thing.end)}
    heads = {thing.end - 1 for thing in things}
    left = 0
    for place, token in enumerate(tokens):
        if place in named:
            left += token.is_in(words.ADJECTIVES) and place not in heads
        elif token.kind != "punctuation" and not token.is_in(_LIST_WORDS):
            left += not (token.text == "of" and place and tokens[place - 1].is_in(_BEFORE_IDLE_OF))
    return left


def _count_at(tokens: Sequence[Token], start: int) -> tuple[tuple[str, int] | None, int]:
    """Read a count such as "two", "at least 3" or "3 or more". Return it, and where it ends."""
    texts = [token.text if token.kind == "word" else "" for token in tokens[start : start + 5]]
    comparison, place = None, 0
    for before, sign in words.COMPARISONS.items():
        if tuple(texts[: len(before)]) == before:
            comparison, place = sign, len(before)
    text = "".join(texts[place : place + 1])
    digits = text.removesuffix("+")
    number = int(digits) if digits.isdecimal() and len(digits) < 3 else words.NUMBERS.get(text, 0)
    if not 0 < number <= _MAX_COUNT:
        return None, start
    if texts[place + 1 : place + 3] == ["or", "more"]:
        return (">=", number), start + place + 3
    return (comparison or (">=" if text.endswith("+") else "about"), number), start + place + 1


def _end_of_phrase(tokens: Sequence[Token], start: int) -> int:
    """Return where the noun phrase that begins at `start` ends, or `start` if none begins there."""
    end = start
    while end < len(tokens) and _continues(tokens, start, end):
        end += 1
    return end


def _continues(tokens: Sequence[Token], start: int, place: int) -> bool:
    """Return whether the token at `place` belongs to the noun phrase that begins at `start`."""
    token = tokens[place]
    previous = tokens[place - 1] if place else None
    following = tokens[place + 1] if place + 1 < len(tokens) else None
    if token.kind != "word":
        return token.kind == "quoted"
    after_adjective = place > start and tokens[place - 1].is_in(words.ADJECTIVES)
    if token.is_in(words.AND):  # "black and white dog" is one thing, and so is "black and decker"
        return after_adjective and tokens[place - 1].text != "orange" and _is_content(following)
    if token.is_in(words.FILLER):  # it is the noun of "blurry photo", but not of "photo of a dog"
        return place > start or _is_content(following)
    if token.is_in(FUNCTION_WORDS):
        return False
    if token.is_in(words.POSITIONS | words.QUANTITIES) and following and following.text == "of":
        return False
    if token.is_in(words.VERBS):
        return place == start and (previous is None or previous.is_in(words.ARTICLES))
    if token.text.endswith(("ing", "ed")) and not token.is_in(_NOT_VERBS):
        # It starts a name in "a parking meter", and is a verb in "a man parking".
        starts_name = previous is None or previous.is_in(_LIST_WORDS | words.PREPOSITIONS)
        return (starts_name or after_adjective) and _is_content(following)
    return True


def _is_content(token: Token | None) -> bool:
    return token is not None and token.kind == "word" and token.text not in FUNCTION_WORDS


def _is_thing(phrase: list[str], nouns: Set[str]) -> bool:
    """Return whether a region can show a phrase, unlike "screenshot" or "black and white"."""
    head = phrase[-1]
    if head in words.PICTURE_WORDS or head in words.FILLER or "".join(phrase).isdecimal():
        return False
    if head not in words.ADJECTIVES or " ".join(phrase) in nouns:
        return True
    # After a noun, a word that can be an adjective is a noun too, as in "traffic light".
    return len(phrase) > 1 and phrase[-2] not in words.ADJECTIVES | words.AND


def _is_plural(word: str) -> bool:
    return word in words.IRREGULAR_PLURALS or (word.endswith("s") and not word.endswith("ss"))


def _singular(phrase: list[str], nouns: Set[str], counted: bool) -> str:
    """Join a phrase's words, with the last one singular if it is surely a plural.

    It is, if its singular is among the `nouns` and it is not, or if it was `counted`.
    """
    *before, head = phrase
    if head in words.IRREGULAR_PLURALS:
        head = words.IRREGULAR_PLURALS[head]
    elif _is_plural(head) and head not in nouns and " ".join(phrase) not in nouns:
        endings = [("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe")]
        singulars = [head.removesuffix(old) + new for old, new in endings if head.endswith(old)]
        head = next((x for x in singulars if x in nouns), singulars[0] if counted else head)
    return " ".join([*before, head])
