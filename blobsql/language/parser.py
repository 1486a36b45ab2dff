"""Parse query text into a tree."""

import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from blobsql.errors import suggestion
from blobsql.language import tree
from blobsql.language.faults import Fault, located
from blobsql.language.relations import RELATIONS
from blobsql.text import quoted

MOST_CHARACTERS = 20_000
MOST_TERMS = 100
MOST_NESTING = 32

_EXPECTED = {
    "LIKE": "like(...)",
    "RELATION": "a relation such as left_of(...)",
    "NOT": "NOT",
    "BLOB": "a blob such as b12",
    "IMAGE": "an image such as i42",
    "BOUND": "a :name",
    "SKETCH": "sketch(...)",
    "CENTER": "center(...)",
    "NAME": "a setting such as color=1",
    "NUMBER": "a value",
    "_AND": "AND",
    "_OR": "OR",
    "WEIGHT": "WEIGHT",
    "LPAR": '"("',
    "COMMA": '","',
    "EQUAL": '"="',
    "CLOSE": '")"',
    "$END": "the end",
}


def parse(text: str) -> tree.Query:
    """Return the tree of a query, or raise a QueryError that points at the fault."""
    with located(text):
        if len(text) > MOST_CHARACTERS:
            span = (MOST_CHARACTERS, len(text))
            raise Fault(span, f"query passes the limit of {MOST_CHARACTERS:,} characters")
        parser = _lark().parse_interactive(text)
        try:
            _watch(parser.iter_parse())
            query: tree.Query = parser.feed_eof()
        except UnexpectedInput as error:
            raise _unexpected(text, error, parser.accepts()) from None
        return _unweighted(query)


@cache
def _lark() -> Lark:
    grammar = (Path(__file__).parents[1] / "grammar" / "query.lark").read_text("utf-8")
    return Lark(grammar, start="query", parser="lalr", transformer=_Builder())


def _watch(tokens: Iterable[Token]) -> None:
    """Check the limits, and the names of relations, as the tokens go by."""
    depths, negations, terms = [0], 0, 0
    for token in tokens:
        if token.type == "LPAR":
            depths.append(depths[-1] + negations + 1)
        elif token.type == "CLOSE" and len(depths) > 1:
            depths.pop()
        elif token.type == "RELATION" and token.lower() not in RELATIONS:
            advice = suggestion(token.lower(), ["like", *RELATIONS])
            if token.lower() in ("and", "or", "weight"):
                raise Fault(_span(token), f"unexpected {quoted(token)}", "; expected a term first")
            if tree.reference(token):
                advice = f"; write like({token})"
            raise Fault(_span(token), f"unknown term {quoted(token)}", advice)
        negations = negations + 1 if token.type == "NOT" else 0
        terms += token.type in ("BLOB", "IMAGE", "BOUND", "SKETCH")
        if depths[-1] + negations > MOST_NESTING:
            raise Fault(_span(token), f"query passes the limit of {MOST_NESTING} levels of nesting")
        if terms > MOST_TERMS:
            raise Fault(_span(token), f"query passes the limit of {MOST_TERMS} examples")


def _unexpected(text: str, error: UnexpectedInput, accepted: set[str]) -> Fault:
    *others, last = [words for name, words in _EXPECTED.items() if name in (accepted or {"$END"})]
    advice = f"; expected {', '.join(others)}{' or ' * bool(others)}{last}"
    token = getattr(error, "token", None)
    if token is not None and token.type == "$END":
        end = len(text.rstrip())
        return Fault((end, end), "query ends early", advice)
    start = error.pos_in_stream or 0
    found = token or text[start]
    return Fault((start, start + len(found)), f"unexpected {quoted(found)}", advice)


def _span(first: Token, last: Token | None = None) -> tuple[int, int]:
    return first.start_pos or 0, (last or first).end_pos or 0


def _id(token: Token) -> int:
    if not (stored := tree.reference(token)):
        raise Fault(_span(token), f"id {quoted(token)} is too long")
    return stored.id


def _value(token: Token) -> tree.Value:
    if token.type == "STRING":
        return token[1:-1].replace("''", "'") if token[0] == "'" else token[1:-1]
    word = token.lower()
    if word in ("true", "false"):
        return word == "true"
    if token.type == "WORD" and word not in ("nan", "inf", "infinity"):
        raise Fault(_span(token), f"unexpected {quoted(token)}", "; put text in 'single quotes'")
    if not math.isfinite(number := float(token)):
        raise Fault(_span(token), f"number {quoted(token)} is not finite")
    return number


def _unweighted(query: tree.Query) -> tree.Query:
    if isinstance(query, tree.Weighted):
        raise Fault(query.span, "misplaced WEIGHT", "; only an operand of AND or OR takes one")
    return query


def _distinct(settings: list[tree.Setting]) -> tuple[tree.Setting, ...]:
    seen = set()
    for setting in settings:
        if setting.name in seen:
            raise Fault(setting.span, f"{quoted(setting.name)} is set twice")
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
            raise Fault(_span(value), f"weight {quoted(value)} is out of range", "; use 0 to 1")
        return tree.Weighted(_unweighted(operand), weight, span=_span(keyword, value))

    def negation(self, keyword: Token, operand: tree.Query) -> tree.Query:
        return tree.Not(_unweighted(operand), span=(_span(keyword)[0], operand.span[1]))

    def like(self, keyword: Token, example: tree.Example, *rest: tree.Setting | Token) -> tree.Like:
        settings, span = self._settings(keyword, rest)
        return tree.Like(example, settings, span=span)

    def sketch(self, keyword: Token, *rest: tree.Setting | Token) -> tree.Sketch:
        settings, span = self._settings(keyword, rest)
        return tree.Sketch(settings, span=span)

    def relation(
        self, name: Token, first: tree.Like | tree.Example, second: tree.Like, close: Token
    ) -> tree.Query:
        p, q = (
            x if isinstance(x, tree.Like) else tree.Like(x, span=x.span) for x in (first, second)
        )
        return tree.Related(name.lower(), p, q, span=_span(name, close))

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
