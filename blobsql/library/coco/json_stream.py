"""The lists in a JSON object, an entry at a time, in memory that doesn't grow with the file.

Python's own decoder reads each entry, since streaming parsers refuse the NaN that Python writes.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from blobsql.errors import UsageError
from blobsql.text import quoted

_CHUNK = 2**20  # characters
_SPACE = re.compile(r"\s*")
# Fractions stay text: converting them would take most of the time.
_DECODER = json.JSONDecoder(parse_float=str)


def entries(path: str) -> Iterator[tuple[str, Any, str]]:
    """Yield each entry of each list in the file's object: the list's name, its value and text."""
    with open(path, "rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
    with open(path, encoding=encoding) as file:
        reader = _Reader(file)
        try:
            for _ in reader.each("{", "}"):
                name, _ = reader.value()
                reader.expect(":")
                if reader.peek() == "[":
                    yield from ((name, *reader.value()) for _ in reader.each("[", "]"))
                else:
                    reader.value()
            reader.expect("")
        except (RecursionError, ValueError) as error:
            cause = reader.place(error) if isinstance(error, json.JSONDecodeError) else error
            raise UsageError(f"{quoted(path, 500)} is not a COCO file: {cause}") from None


class _Reader:
    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at, self._lines = file, "", 0, 0

    def each(self, opening: str, closing: str) -> Iterator[None]:
        """Stop before each member of a list or an object, for the caller to read it."""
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
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise json.JSONDecodeError(f"Expecting {mark or 'the end'}", self._text, self._at)
        self._at += len(mark)

    def value(self) -> tuple[Any, str]:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                # Near the end, a number may have been cut short.
                if end + 2 < len(self._text) or not self._more():
                    start, self._at = self._at, end
                    return value, self._text[start:end]
            except json.JSONDecodeError:
                if not self._more():
                    raise

    def place(self, error: json.JSONDecodeError) -> str:
        found = self._text[error.pos : error.pos + 30]
        return f"{error.msg.lower()} in line {self._lines + error.lineno}, at {quoted(found)}"

    def _more(self) -> bool:
        """Read on, at least doubling what is left, so that a long entry is tried few times."""
        if more := self._file.read(max(_CHUNK, len(self._text) - self._at)):
            self._lines += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
