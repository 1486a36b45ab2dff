"""Split typed text into words, quoted phrases, dates, file names and punctuation."""

import re
from datetime import date
from typing import Literal, NamedTuple

from blobsql.interpretation import word_classes
from blobsql.interpretation.dates import date_at

Kind = Literal["word", "quoted", "date", "name", "punctuation"]

# Chinese and Japanese have no spaces, so their connectives are found inside runs of letters.
# A Japanese "と" next to other hiragana is part of a word.
_UNSPACED = "或者|または|没有|沒有|不含|不带|のいない|がいない|のない|なし|無し|抜き"
_UNSPACED += r"|(?<=\w)(?:[和与與或]|(?<![ぁ-ん])と(?![ぁ-ん]))(?=\w)"
# A "no parking sign" excludes nothing, so it is read as one word.
_SIGN = r"(?i: no \s (?: \w+ing | entry | u-turn ) \s (?: sign | zone | symbol | notice ) s? \b )"
_PUNCTUATION = r",;:.!?()\[\]|，、。；！？（）،"
_TOKEN = re.compile(
    rf"""(?P<quoted> "[^"]+" | [“„][^“”]+[”“] | «[^»]+» | 「[^」]+」 | ['‘]\S.*?['’](?!\w) )
    | (?P<minus> -(?=[^\W\d]|["“]) )
    | (?P<punctuation> [{_PUNCTUATION}] | [-–—/](?!\S) )
    | (?P<word> {_SIGN} | {_UNSPACED}
        | (?: (?!{_UNSPACED}) [^\s{_PUNCTUATION}] | [.:](?=[\w/\\]) | ,(?=\d{{3}}) )+ )""",
    re.VERBOSE,
)
# What can only be a file's name: IMG_4821, DSC01234, PXL-2021, beach.jpg, or a path.
_FILE_NAME = re.compile(
    r""".*\w_\w.* | (?:img|dsc[nf]?|pxl|gopr|dji)-?\d{4}.* | [a-z]+-\d{4,} | [/~].*/.* | .*\\.*
    | .+\.(?:jpe?g|png|gif|webp|hei[cf]|avif|tiff?|bmp|jxl|dng|cr[23]|nef|arw)""",
    re.IGNORECASE | re.VERBOSE,
)
_CONNECTIVES = word_classes.AND | word_classes.OR | word_classes.WITH | word_classes.PREPOSITIONS
_CONNECTIVES |= word_classes.NO | word_classes.WITHOUT | {"but"}


class Token(NamedTuple):
    """A piece of the text, from the offset `start` to `end`.

    `text` is in lower case, except for a file name. A date has its `periods`.
    """

    kind: Kind
    text: str
    start: int
    end: int
    periods: tuple[str, ...] = ()

    def is_in(self, words: frozenset[str] | set[str]) -> bool:
        """Return whether this is one of some words, and not in quotes."""
        return self.kind == "word" and self.text in words


def tokenize(text: str, today: date) -> list[Token]:
    """Return the tokens of a text whose words are parted by single spaces."""
    tokens: list[Token] = []
    while found := _TOKEN.search(text, tokens[-1].end if tokens else 0):
        tokens.append(_date(text, found, today) or _token(found))
    for place, token in enumerate(tokens):
        neighbours = [x.kind for x in tokens[max(place - 1, 0) : place + 2]]
        if token.is_in(word_classes.ALSO_ENGLISH) and neighbours != ["word"] * 3:
            tokens[place] = token._replace(kind="quoted")
    return tokens


def _date(text: str, found: re.Match[str], today: date) -> Token | None:
    """Return the date that starts where a token does, if there is one."""
    mention = date_at(text, found.start(), today)
    if mention is None or mention.end < found.end():  # it is only the start of a longer word
        return None
    if not mention.certain:
        # A year that comes before a noun describes it, as in "1967 Mustang" or "2000 piece puzzle".
        following = _TOKEN.search(text, mention.end)
        if following and following["word"] and following["word"].lower() not in _CONNECTIVES:
            return None
        if int(mention.periods[0]) > today.year:
            return None
    start = found.start()
    return Token("date", text[start : mention.end], start, mention.end, tuple(mention.periods))


def _token(found: re.Match[str]) -> Token:
    text, span = found[0], found.span()
    if found["quoted"] and text[1:-1].strip():
        return Token("quoted", text[1:-1].strip().lower(), *span)
    if found["minus"]:
        return Token("word", "not", *span)
    if not found["word"]:
        return Token("punctuation", text, *span)
    if _FILE_NAME.fullmatch(text):
        return Token("name", text, *span)
    return Token("word", text.lower().replace("’", "'"), *span)
