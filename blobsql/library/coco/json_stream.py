"""Read the long lists of a JSON file one entry at a time, in constant memory.

Python's own decoder reads each entry, since streaming parsers refuse the NaN that Python writes.
"""

import json
import re
from collections.abc import Container, Iterator
from typing import Any, NamedTuple, TextIO

from blobsql.errors import UsageError
from blobsql.text import quoted

_CHUNK = 2**20  # characters
_SPACE = re.compile(r"\s*")
# Fractions stay text: converting them would take most of the time.
_DECODER = json.JSONDecoder(parse_float=str)


class Member(NamedTuple):
    """A field of the file's object, or one entry of a field that is streamed.

    In `value`, numbers with a fraction are still text. `text` is the exact JSON.
    """

    name: str
    value: Any
    text: str


def members(path: str, streamed: Container[str]) -> Iterator[Member]:
    """Yield each field of the file's object, but each entry of the lists named in `streamed`.

    If the file is a list instead, yield its entries under the name "".
    """
    with open(path, "rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
    with open(path, encoding=encoding) as file:
        reader = _Reader(file)
        try:
            if reader.peek() == "[":
                yield from (Member("", *reader.value()) for _ in reader.each("[", "]"))
                return
            for _ in reader.each("{", "}"):
                name, _ = reader.value()
                reader.expect(":")
                if str(name) in streamed and reader.peek() == "[":
                    yield from (Member(name, *reader.value()) for _ in reader.each("[", "]"))
                else:
                    yield Member(str(name), *reader.value())
            reader.expect("")
        except (RecursionError, ValueError) as error:
            cause = reader.describe(error) if isinstance(error, json.JSONDecodeError) else error
            raise UsageError(f"{quoted(path, 500)} is not a COCO file: {cause}") from None


class _Reader:
    """A position in a JSON file, with a buffer of the text that follows it."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at, self._lines = file, "", 0, 0

    def each(self, opening: str, closing: str) -> Iterator[None]:
        """Yield before each member of a list or an object. The caller must then read it."""
        self.expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self.expect(closing)

    def peek(self) -> str:
        """Return the next character that is not a space, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise json.JSONDecodeError(f"Expecting {mark or 'the end'}", self._text, self._at)
        self._at += len(mark)

    def value(self) -> tuple[Any, str]:
        """Read one value, and return it with its text."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                # Near the end, a number may have been cut short.
                if end + 2 < len(self._text) or not self._read_more():
                    start, self._at = self._at, end
                    return value, self._text[start:end]
            except json.JSONDecodeError:
                if not self._read_more():
                    raise

    def describe(self, error: json.JSONDecodeError) -> str:
        """Return an error's message, with its line and the text there."""
        found = self._text[error.pos : error.pos + 30]
        return f"{error.msg.lower()} in line {self._lines + error.lineno}, at {quoted(found)}"

    def _read_more(self) -> bool:
        """Extend the buffer. It at least doubles, so that a long entry is retried few times."""
        if more := self._file.read(max(_CHUNK, len(self._text) - self._at)):
            self._lines += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
