"""Parse query text into a tree."""

import math
import re
from collections.abc import Iterable
from datetime import date
from functools import cache
from importlib.util import cache_from_source
from itertools import product
from pathlib import Path

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from blobsql.errors import suggestion
from blobsql.language import tree
from blobsql.language.query_errors import SpanError, located
from blobsql.language.relations import RELATIONS
from blobsql.text import quoted

MAX_CHARACTERS = 20_000
MAX_TERMS = 100
MAX_NESTING = 32

_FUNCTIONS = ("like", "label", "same", "count", "sketch", "center", *RELATIONS)
_FUNCTIONS += ("scene", "blend", "taken", "named")
_TERMS = (tree.Like, tree.Label, tree.Condition)
_KEYWORDS = {"and": "AND", "or": "OR", "not": "NOT", "weight": "WEIGHT"}
_SYMBOLS = {"&": "AND", "|": "OR", "!": "NOT", "~": "NOT", "-": "NOT", "+": "AND"}
_NEGATE = "; write AND NOT, or put the words in 'quotes'"
# The models ignore these words, so a phrase with one would find the opposite of what it says.
_NEGATIONS = {"no", "without", "w/o", "except", "excluding", "nobody", "neither", "nor"}
_USE_SEARCH = "To type ordinary words and sentences, use search in place of query."
_COMPARISONS = {"==": "=", "≥": ">=", "≤": "<="}
_EXPECTED = {
    "IMAGE": "an image such as i42",
    "BOUND": "a :name",
    "NAME": "a setting such as color=1",
    "COMPARISON": "a comparison such as >= 2",
    "NUMBER": "a number",
    "_AND": "AND",
    "_OR": "OR",
    "WEIGHT": "WEIGHT",
    "_COMMA": '","',
    "EQUAL": '"="',
    "CLOSE": '")"',
    "$END": "the end",
}
# Each of these is expected along with many other tokens, so a message names only the first one.
_EXPECTED_ALONE = {
    "LIKE": "a term, such as words, b12 or like(...)",
    "BLOB": "an example, such as words, b12, a :name or sketch(...)",
    "UNQUOTED": "a value",
    "STRING": "text in quotes, such as 'cow'",
}


def parse(text: str) -> tree.Query:
    """Return the tree of a query, or raise a QueryError that points at the fault."""
    with located(text):
        if len(text) > MAX_CHARACTERS:
            span = (MAX_CHARACTERS, len(text))
            raise SpanError(span, f"query passes the limit of {MAX_CHARACTERS:,} characters")
        parser = _lark().parse_interactive(text)
        try:
            _check_tokens(parser.iter_parse())
            query: tree.Query = parser.feed_eof()
        except UnexpectedInput as error:
            raise _unexpected(text, error, parser.accepts()) from None
        examples = [x for x in query.walk() if isinstance(x, _TERMS)]
        if len(examples) > MAX_TERMS:
            span = getattr(examples[MAX_TERMS], "example", examples[MAX_TERMS]).span
            raise SpanError(span, f"query passes the limit of {MAX_TERMS} examples")
        return _unweighted(query)


def mistyped(words: Iterable[str]) -> str:
    """Return advice for an error message if one of `words` looks like a misspelt keyword."""
    from difflib import SequenceMatcher

    for word, (lower, keyword) in product(words, _KEYWORDS.items()):
        # It compares the letters in any order: "adn" and "andd" are close, and "on" is not.
        if SequenceMatcher(None, word.lower(), lower).quick_ratio() > 0.8:
            return f"; if {quoted(word)} is {keyword}, correct it"
    return ""


@cache
def _lark() -> Lark:
    """Return the parser. Its tables take 40 ms to make, so they are kept beside the bytecode."""
    grammar = (Path(__file__).parents[1] / "grammar" / "query.lark").read_text("utf-8")
    tables = str(Path(cache_from_source(__file__)).with_name("parser.tables"))
    return Lark(grammar, start="query", parser="lalr", transformer=_Builder(), cache=tables)


def _check_tokens(tokens: Iterable[Token]) -> None:
    """Check the nesting, and the names of relations, while the tokens are parsed."""
    depths, negations = [0], 0
    for token in tokens:
        if token.type == "_OPEN":
            depths.append(depths[-1] + negations + 1)
        elif token.type == "CLOSE" and len(depths) > 1:
            depths.pop()
        elif token.type == "RELATION" and token.lower() not in RELATIONS:
            if token.lower() in _KEYWORDS:
                raise SpanError(
                    _span(token), f"unexpected {quoted(token)}", "; expected a term first"
                )
            advice = suggestion(token.lower(), _FUNCTIONS)
            raise SpanError(_span(token), f"unknown term {quoted(token)}", advice)
        negations = negations + 1 if token.type == "NOT" else 0
        if depths[-1] + negations > MAX_NESTING:
            raise SpanError(
                _span(token), f"query passes the limit of {MAX_NESTING} levels of nesting"
            )


def _unexpected(text: str, error: UnexpectedInput, accepted: set[str]) -> SpanError:
    alone = [words for name, words in _EXPECTED_ALONE.items() if name in accepted][:1]
    if accepted <= {"$END"}:  # the parser has finished a whole query, which could also go on
        accepted = {"_AND", "_OR", "$END"}
    *others, last = alone or [x for name, x in _EXPECTED.items() if name in accepted]
    advice = f"; expected {', '.join(others)}{' or ' * bool(others)}{last}"
    token = getattr(error, "token", None)
    if token is not None and token.type == "$END":
        end = len(text.rstrip())
        return SpanError((end, end), "query ends early", advice)
    start = error.pos_in_stream or 0
    found = token or text[start]
    if found in _SYMBOLS:
        advice = f"; write {_SYMBOLS[found]}, or put the words in 'quotes'"
    elif found.lower() == "not" and "_AND" in accepted:
        advice = _NEGATE
    elif found in "'\"‘“":
        advice = "; the quote is never closed"
    elif "_AND" in accepted:  # a mistyped keyword is read as a word, here or just before
        nearby = [found, *text[:start].split()[-2:]]
        advice = mistyped(x for x in nearby if x.isalpha() and x.lower() not in _KEYWORDS) or advice
    hint = None if "(" in text else _USE_SEARCH  # with a parenthesis it was meant as a query
    return SpanError((start, start + len(found)), f"unexpected {quoted(found)}", advice, hint)


def _span(first: Token, last: Token | None = None) -> tuple[int, int]:
    return first.start_pos or 0, (last or first).end_pos or 0


def _id(token: Token) -> int:
    if (stored := tree.reference(token)) is None:
        raise SpanError(_span(token), f"id {quoted(token)} is too long")
    return stored.id


def _unquoted(token: Token) -> str:
    if any(x == "\0" or "\ud800" <= x <= "\udfff" for x in token):
        raise SpanError(_span(token), f"{quoted(token)} holds a character that is not text")
    return token[1:-1].replace("''", "'") if token[0] == "'" else token[1:-1]


def _value(token: Token) -> tree.Value:
    if token.type == "STRING":
        return _unquoted(token)
    word = token.lower()
    if word in ("true", "false"):
        return word == "true"
    if token.type == "UNQUOTED" and word not in ("nan", "inf", "infinity"):
        raise SpanError(
            _span(token), f"unexpected {quoted(token)}", "; put text in 'single quotes'"
        )
    if not math.isfinite(number := float(token)):
        raise SpanError(_span(token), f"number {quoted(token)} is not finite")
    return number


def _is_period(text: str) -> bool:
    """Return whether text is a year, a month or a day, or a range of them with one end or two."""
    ends = [x for x in text.split("..", 1) if x]
    try:
        return bool(ends) and all(
            re.fullmatch(r"\d{4}(-\d\d){0,2}", x, re.ASCII)
            and date.fromisoformat(f"{x}-01-01"[:10])
            for x in ends
        )
    except ValueError:
        return False


def _unweighted(query: tree.Query) -> tree.Query:
    if isinstance(query, tree.Weighted):
        raise SpanError(query.span, "misplaced WEIGHT", "; use it in AND, OR or blend")
    return query


def _distinct(settings: list[tree.Setting]) -> tuple[tree.Setting, ...]:
    seen = set()
    for setting in settings:
        if setting.name in seen:
            raise SpanError(setting.span, f"{quoted(setting.name)} is set twice")
        seen.add(setting.name)
    return tuple(settings)


@v_args(inline=True)
class _Builder(Transformer[Token, tree.Query]):
    """One method for each rule of the grammar."""

    def query(self, *operands: tree.Query) -> tree.Query:
        return tree.Junction.of("OR", *operands)

    def conjunction(self, *operands: tree.Query) -> tree.Query:
        return tree.Junction.of("AND", *operands)

    def weighted(self, operand: tree.Query, keyword: Token, value: Token) -> tree.Query:
        weight = _value(value)
        if not isinstance(weight, float) or not 0 <= weight <= 1:
            raise SpanError(_span(value), f"weight {quoted(value)} is out of range", "; use 0 to 1")
        return tree.Weighted(_unweighted(operand), weight, span=_span(keyword, value))

    def negation(self, keyword: Token, operand: tree.Query) -> tree.Query:
        return tree.Not(_unweighted(operand), span=(_span(keyword)[0], operand.span[1]))

    def enclosed(self, query: tree.Query, _close: Token) -> tree.Query:
        return query

    def bare(self, example: tree.Example) -> tree.Like:
        return tree.Like(example, bare=True, span=example.span)

    def like(self, keyword: Token, example: tree.Example, *rest: tree.Setting | Token) -> tree.Like:
        settings, span = self._settings(keyword, rest)
        return tree.Like(example, settings, span=span)

    def sketch(self, keyword: Token, *rest: tree.Setting | Token) -> tree.Sketch:
        settings, span = self._settings(keyword, rest)
        return tree.Sketch(settings, span=span)

    def label(self, keyword: Token, name: tree.Phrase, close: Token) -> tree.Label:
        return tree.Label(name.text, span=_span(keyword, close))

    def scene(self, keyword: Token, words: tree.Phrase, close: Token) -> tree.Scene:
        return tree.Scene(words.text, span=_span(keyword, close))

    def blend(self, keyword: Token, *rest: tree.Query | Token) -> tree.Blend:
        (close,) = (part for part in rest if isinstance(part, Token))
        operands = tuple(part for part in rest if isinstance(part, tree.Query))
        return tree.Blend(operands, span=_span(keyword, close))

    def condition(self, function: Token, argument: Token, close: Token) -> tree.Condition:
        text = " ".join(_unquoted(argument).split())
        span = _span(function, close)
        if function.lower() == "taken" and not _is_period(text):
            advice = "; write '2021', '2021-08', '2021-08-14' or a range such as '2019..2021'"
            raise SpanError(_span(argument), f"{quoted(text)} is not a date", advice)
        if len(text.split()) > tree.MAX_NAME_WORDS:
            raise SpanError(span, f"named passes the limit of {tree.MAX_NAME_WORDS} words")
        return tree.Condition(function.lower(), text, span=span)

    def same(self, keyword: Token, operand: tree.Query, close: Token) -> tree.Same:
        return tree.Same(_unweighted(operand), span=_span(keyword, close))

    def relation(self, name: Token, p: tree.Query, q: tree.Query, close: Token) -> tree.Related:
        return tree.Related(name.lower(), _unweighted(p), _unweighted(q), span=_span(name, close))

    def count(
        self, keyword: Token, operand: tree.Query, _close: Token, sign: Token, number: Token
    ) -> tree.Count:
        if not number.isdecimal() or len(number) > 9:
            raise SpanError(
                _span(number), f"can't count to {quoted(number)}", "; use a whole number"
            )
        comparison, span = _COMPARISONS.get(sign, str(sign)), _span(keyword, number)
        return tree.Count(_unweighted(operand), comparison, int(number), span=span)

    def phrase(self, *words: Token) -> tree.Phrase:
        span = _span(words[0], words[-1])
        for word in words:
            if word.lower() in _NEGATIONS:
                raise SpanError(_span(word), f"unexpected {quoted(word)}", _NEGATE, _USE_SEARCH)
        text = _unquoted(words[0]) if words[0].type == "STRING" else " ".join(words)
        if not text.split():
            raise SpanError(span, "the quotes hold no words")
        return tree.Phrase(" ".join(text.split()), span=span)

    def center(self, keyword: Token, image: tree.ImageId | tree.Bound, close: Token) -> tree.Center:
        return tree.Center(image, span=_span(keyword, close))

    def blob(self, token: Token) -> tree.BlobId:
        return tree.BlobId(_id(token), span=_span(token))

    def image(self, token: Token) -> tree.ImageId:
        return tree.ImageId(_id(token), span=_span(token))

    def bound(self, token: Token) -> tree.Bound:
        return tree.Bound(tree.folded(token[1:]), span=_span(token))

    def setting(self, name: Token, value: Token) -> tree.Setting:
        return tree.Setting(tree.folded(name), _value(value), span=_span(name, value))

    def _settings(
        self, keyword: Token, rest: tuple[tree.Setting | Token, ...]
    ) -> tuple[tuple[tree.Setting, ...], tuple[int, int]]:
        (close,) = (part for part in rest if isinstance(part, Token))
        settings = [part for part in rest if isinstance(part, tree.Setting)]
        return _distinct(settings), _span(keyword, close)
