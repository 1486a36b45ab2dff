"""Build the query for a typed text: its scene and things, less what it excludes, on its dates."""

import re
from collections.abc import Sequence, Set
from datetime import date
from typing import NamedTuple

from blobsql.errors import UsageError
from blobsql.interpretation import exclusions, noun_phrases
from blobsql.interpretation import word_classes as words
from blobsql.interpretation.lexer import Token, tokenize
from blobsql.interpretation.noun_phrases import NounPhrase
from blobsql.language import tree
from blobsql.vision.words import normalization

# The weight of all the things together, against 1 for the scene, by the number of words that they
# leave over. A list of things is best found by its things, and a sentence by the whole picture.
THINGS_WEIGHT = {0: 2.0, 1: 0.4, 2: 0.1, 3: 0.04}
BACKDROP_WEIGHT = 0.3  # of a surface or a place at most, since the scene sees those better
COUNT_WEIGHT = 0.6  # of a thing's count, against the thing itself

MAX_CHARACTERS = 2000
_MAX_THINGS = 6  # later ones count only through the scene
_MAX_ITEMS = 15  # exclusions, dates or file names
_MAX_THING_BYTES = 50  # so that a thing always fits the text encoder
_REQUEST = re.compile(
    r"^(please )?((show|give) me|find( me)?|search for) (?=\S)"
    r"((all |my )*(photo|picture|image)s of )?",
    re.IGNORECASE,
)
# A word such as A380 or 4821 may be in a file's name, or may name what the picture shows.
_CODE = re.compile(r"[^\W\d]{0,6}\d{3,}\w*")


class Searchable(NamedTuple):
    """What a collection can be searched by.

    With `phrases`, its model reads words, and `nouns` are those that it is best asked for. Without,
    `nouns` are its labels, and any other word is looked for in names and metadata. `backdrops` are
    the nouns for surfaces and places.
    """

    phrases: bool
    nouns: Set[str]
    backdrops: Set[str] = frozenset()


def interpret(text: str, searchable: Searchable, today: date) -> tree.Query:
    """Return the query that a text most likely means. No text is a syntax error."""
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"the text passes the limit of {MAX_CHARACTERS:,} characters")
    text = _REQUEST.sub("", normalization.cleaned(text))
    tokens = tokenize(text, today)
    excluded = list(exclusions.find(tokens, searchable.nouns))
    removed = {place for x in excluded for place in range(x.start, x.end)}
    kept = [token for place, token in enumerate(tokens) if place not in removed]

    terms = []
    description = _description(tokens, removed)
    if description or not (excluded or any(x.kind in ("date", "name") for x in kept)):
        terms.append(_content(_joined(text, description) or text, description, searchable))
    for kind in ("name", "date"):
        if alternatives := [_condition(x) for x in kept if x.kind == kind][:_MAX_ITEMS]:
            terms.append(_combined("OR", alternatives))
    for item in [item for x in excluded for item in x.excluded][:_MAX_ITEMS]:
        terms.append(~(_condition(item) if isinstance(item, Token) else _thing(item, searchable)))
    return _combined("AND", terms)


def _description(tokens: Sequence[Token], removed: Set[int]) -> list[Token]:
    """Return the tokens that say what a picture shows: all but exclusions, dates and file names.

    Function words that are left hanging go too, such as the "with" of "a beach with 2021".
    """
    kept = [x for n, x in enumerate(tokens) if n not in removed and x.kind not in ("date", "name")]
    if len(kept) == len(tokens):
        return kept

    def is_hanging(token: Token) -> bool:
        return token.kind == "punctuation" or token.is_in(noun_phrases.FUNCTION_WORDS)

    content = [place for place, token in enumerate(kept) if not is_hanging(token)]
    if not content:
        return []
    start = 0 if kept[0] is tokens[0] else content[0]
    return kept[start : content[-1] + 1]


def _joined(text: str, tokens: Sequence[Token]) -> str:
    """Return some tokens as they were typed, with a space wherever others were left out."""
    pieces, end = [], 0
    for token in tokens:
        pieces.append(" " * (token.start > end) + text[token.start : token.end])
        end = token.end
    return re.sub(r"([,;])( [,;])+", r"\1", "".join(pieces)).strip()


def _content(text: str, tokens: Sequence[Token], searchable: Searchable) -> tree.Query:
    """Return the query for what a picture shows."""
    phrases = noun_phrases.find(tokens, searchable.nouns)
    if not searchable.phrases or not text:
        groups = _alternatives(tokens, phrases[:_MAX_ITEMS])
        terms = [_combined("OR", [_counted(x, searchable) for x in group]) for group in groups]
        return _combined("AND", terms) if terms else _named(text)

    content = _scene_and_things(text, tokens, phrases, searchable)
    return _named(text) | content if _CODE.fullmatch(text) else content


def _scene_and_things(
    text: str, tokens: Sequence[Token], phrases: Sequence[NounPhrase], searchable: Searchable
) -> tree.Query:
    """Return a blend of the whole text as a scene, the things that it names, and their counts."""
    things = [x for x in phrases if x.is_thing and len(x.text.encode()) <= _MAX_THING_BYTES]
    words_left_over = noun_phrases.words_left_over(tokens, things)
    is_lone = len(things) == 1 and not words_left_over
    if is_lone and _may_be_a_kind_of_picture(things[0], searchable):
        either = _thing(things[0], searchable) | _scene(text)
        return _blend({_scene(text): 1.0, either: THINGS_WEIGHT[0]})

    weight = _things_weight(words_left_over)
    groups = _alternatives(tokens, things[:_MAX_THINGS])
    operands = {_scene(text): 1.0}
    for group in groups:
        share = weight / len(groups)
        if all(x.text in searchable.backdrops for x in group):
            share = min(share, BACKDROP_WEIGHT)
        operands[_combined("OR", [_thing(x, searchable) for x in group])] = share
        if all(x.how_many for x in group):
            counts = _combined("OR", [_counted(x, searchable) for x in group])
            operands[counts] = share * COUNT_WEIGHT
    return _blend(operands)


def _may_be_a_kind_of_picture(phrase: NounPhrase, searchable: Searchable) -> bool:
    """Return whether a phrase ends in a noun that is not a known thing, as "line art" does."""
    return not phrase.how_many and not {phrase.text, phrase.text.split()[-1]} & searchable.nouns


def _things_weight(words_left_over: int) -> float:
    return THINGS_WEIGHT[max(n for n in THINGS_WEIGHT if n <= words_left_over)]


def _alternatives(tokens: Sequence[Token], phrases: Sequence[NounPhrase]) -> list[list[NounPhrase]]:
    """Group noun phrases that are alternatives, as in "a cat, a dog or a rabbit"."""
    groups: list[list[NounPhrase]] = []
    for phrase in reversed(phrases):  # since a list's last link says what its commas mean
        links = tokens[phrase.end : groups[0][0].start] if groups else []
        links = [x for x in links if not x.is_in(words.ARTICLES)]
        is_or = bool(links) and links[-1].is_in(words.OR)
        if is_or or ([x.text for x in links] == [","] and len(groups[0]) > 1):
            groups[0].insert(0, phrase)
        else:
            groups.insert(0, [phrase])
    return groups


def _thing(phrase: NounPhrase, searchable: Searchable) -> tree.Query:
    """Return the term that is high where a picture has what a noun phrase names."""
    if not searchable.phrases:
        return tree.Label(phrase.text) if phrase.text in searchable.nouns else _named(phrase.text)
    if phrase.is_thing and len(phrase.text.encode()) <= _MAX_THING_BYTES:
        return tree.Phrase(phrase.text).as_query()
    return _scene(phrase.text)


def _counted(phrase: NounPhrase, searchable: Searchable) -> tree.Query:
    """Return a noun phrase's count if it has one that can be tested, and else its term."""
    term = _thing(phrase, searchable)
    if phrase.how_many is None or isinstance(term, tree.Condition):
        return term
    comparison, number = phrase.how_many
    if comparison != "about":
        return tree.Count(term, comparison, number)
    if number == 1 or not searchable.phrases:
        return tree.Count(term, "=", number)
    # Counts are rough. Allowing one more ranks better than asking for the exact number.
    return tree.Count(term, ">=", number) & tree.Count(term, "<=", number + 1)


def _condition(token: Token) -> tree.Query:
    if token.kind == "name":
        return _named(token.text)
    return _combined("OR", [tree.Condition("taken", period) for period in token.periods])


def _named(text: str) -> tree.Query:
    return tree.Condition("named", " ".join(text.split()[: tree.MAX_NAME_WORDS]))


def _scene(text: str) -> tree.Query:
    return tree.Scene(text[: normalization.MAX_CHARACTERS].strip()).as_query()


def _blend(operands: dict[tree.Query, float]) -> tree.Query:
    """Return a blend whose weights have these proportions, the largest being 1."""
    if len(operands) == 1:
        return next(iter(operands))
    largest = max(operands.values())
    weights = {x: max(round(weight / largest, 2), 0.01) for x, weight in operands.items()}
    return tree.Blend(tuple(x if w == 1 else x.weight(w) for x, w in weights.items()))


def _combined(operator: str, terms: Sequence[tree.Query]) -> tree.Query:
    first, *others = dict.fromkeys(terms)
    return tree.Junction.of(operator, first, *others) if others else first
