"""Find the parts of a text that say what a picture must not show, such as "without cars"."""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from blobsql.interpretation import noun_phrases
from blobsql.interpretation import word_classes as words
from blobsql.interpretation.lexer import Token
from blobsql.interpretation.noun_phrases import NounPhrase

_LEAD_INS = words.WITH | words.AND | words.OTHER_FUNCTION_WORDS


class Exclusion(NamedTuple):
    """The tokens from `start` up to `end`, which exclude some noun phrases, dates or file names."""

    start: int
    end: int
    excluded: list[NounPhrase | Token]


def find(tokens: Sequence[Token], nouns: Set[str]) -> Iterator[Exclusion]:
    """Yield the exclusions of a text, in order."""
    items: dict[int, NounPhrase | Token] = {x.start: x for x in noun_phrases.find(tokens, nouns)}
    items |= {place: x for place, x in enumerate(tokens) if x.kind in ("date", "name")}
    done = 0
    for place in range(len(tokens)):
        if place >= done and (found := _exclusion_at(tokens, items, place)):
            start = found.start
            while start > done and tokens[start - 1].is_in(_LEAD_INS):  # "with no", "that is not"
                start -= 1
            done = found.end
            yield found._replace(start=start)


def _exclusion_at(
    tokens: Sequence[Token], items: dict[int, NounPhrase | Token], place: int
) -> Exclusion | None:
    """Return the exclusion that the token at `place` makes, if it is a word such as "without"."""
    token = tokens[place]
    following = [x.text for x in tokens[place + 1 : place + 2]]
    if following == ["other"] or "else" in (x.text for x in tokens[place + 1 : place + 3]):
        return None  # "a surfer and no other people" must not exclude the surfer
    if token.is_in(words.NOBODY) or (token.is_in(words.NO) and following == ["one"]):
        end = place + 1 + token.is_in(words.NO)
        return Exclusion(place, end, [NounPhrase("person", place, end, True)])
    if token.is_in(words.WITHOUT_AFTER):
        before = [x for x in items.values() if isinstance(x, NounPhrase) and x.end == place]
        return Exclusion(before[0].start, place + 1, [*before]) if before else None
    if not token.is_in(words.NO | words.WITHOUT):
        return None
    return _list_after(tokens, items, place)


def _list_after(
    tokens: Sequence[Token], items: dict[int, NounPhrase | Token], negation: int
) -> Exclusion | None:
    """Return the first item after a negation, and those that are listed with it.

    "Cars, buses or bikes" is a list. After "no people, beach" there is no "or", so the comma ends
    the exclusion.
    """
    first = negation + 1
    while first < len(tokens) and first not in items and tokens[first].kind == "word":
        first += 1  # as in "not on a sofa" or "not wearing a hat"
    if first not in items:
        return _quality(tokens, negation, first)

    is_without = tokens[negation].is_in(words.WITHOUT)
    listed, end = [items[first]], _end(items, first)
    found = Exclusion(negation, end, [*listed])
    while end < len(tokens):
        link, start = tokens[end], end + 1
        if link.text == "," and start < len(tokens) and tokens[start].is_in(words.AND | words.OR):
            link, start = tokens[start], start + 1
        has_article = start < len(tokens) and tokens[start].is_in(words.ARTICLES)
        start += has_article
        if start not in items or not (link.text == "," or link.is_in(words.AND | words.OR)):
            break
        listed.append(items[start])
        after_comma, end = len(listed) > len(found.excluded) + 1, _end(items, start)
        if link.is_in(words.AND) and not is_without and (has_article or after_comma):
            break  # "no people and a dog", "no people, dog and frisbee"
        if link.text != ",":
            found = Exclusion(negation, end, [*listed])
    return found


def _quality(tokens: Sequence[Token], negation: int, end: int) -> Exclusion | None:
    """Return an exclusion of words that are no noun phrase, as in "not smiling"."""
    rest = [x.text for x in tokens[negation + 1 : end] if not x.is_in(noun_phrases.FUNCTION_WORDS)]
    if not rest:
        return None
    return Exclusion(negation, end, [NounPhrase(" ".join(rest), negation + 1, end, False)])


def _end(items: dict[int, NounPhrase | Token], start: int) -> int:
    item = items[start]
    return item.end if isinstance(item, NounPhrase) else start + 1
