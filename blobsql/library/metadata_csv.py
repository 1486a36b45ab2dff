"""Read metadata from a CSV file. Cells stay text, so that no number or date is guessed at."""

import codecs
import csv
import io
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from blobsql.errors import UsageError
from blobsql.model.spelling import fold
from blobsql.text import quoted

ID_COLUMN = "image_id"
KEY_COLUMNS = (ID_COLUMN, "key", "path", "file", "filename", "file name", "file_name", "image")
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20  # that may stand above the header


class _Header(NamedTuple):
    """A file's header row. `line` is where it ends, and `key_column` indexes `columns`."""

    line: int
    columns: list[str]
    key_column: int
    delimiter: str


def read(
    path: "str | os.PathLike[str]", key: str | None, encoding: str
) -> dict[int | str, dict[str, str]]:
    """Return each image's metadata: the cells that aren't empty, from all of its rows.

    The column `key`, by default one of KEY_COLUMNS, holds images' names or ids. Raise UsageError if
    two rows give one image different values for a column.
    """
    rows: dict[int | str, dict[str, str]] = {}
    for line, image, values in records(path, key, encoding):
        row = rows.setdefault(image, {})
        for column, value in values.items():
            if row.setdefault(column, value) != value:
                problem = f"{quoted(image)} already has {quoted(row[column])} for {quoted(column)}"
                raise _line_error(line, problem, "Keep one of the rows.")
    return rows


def records(
    path: "str | os.PathLike[str]", key: str | None, encoding: str
) -> Iterator[tuple[int, int | str, dict[str, str]]]:
    """Yield each row's line number, its image's name or id, and its cells that aren't empty."""
    text = _decoded(Path(path), encoding)
    if not text.strip():
        raise UsageError(f"found no header: {quoted(path, 500)} is empty")
    header = _find_header(text, (fold(key),) if key else KEY_COLUMNS)
    columns, key_column = header.columns, header.columns[header.key_column]
    for line, cells in _rows(text, header.delimiter, strict=True):
        if line <= header.line or cells[: len(columns)] == columns:
            continue
        values = dict(zip(columns, cells, strict=False))
        if any(cells[len(columns) :]):
            problem = f"it has {len(cells)} cells, and the header {len(columns)}"
            raise _line_error(line, problem, f"Quote cells that hold {quoted(header.delimiter)}.")
        values.pop("", None)  # a column without a name, such as row numbers
        if not (name := values.pop(key_column, "")):
            raise _line_error(
                line, f"its {quoted(key_column)} is empty", "Name an image, or delete the row."
            )
        image = _image_id(line, name) if fold(key_column) == ID_COLUMN else name.removeprefix("./")
        yield line, image, {column: value for column, value in values.items() if value}


def _decoded(path: Path, encoding: str) -> str:
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and encoding == "utf-8":
        encoding = "utf-16"  # Excel's "Unicode Text"
    try:
        return codecs.decode(content, encoding).removeprefix("\ufeff")
    except LookupError:
        raise UsageError(f"unknown encoding {quoted(encoding)}") from None
    except UnicodeError:
        raise UsageError(
            f"{quoted(path, 500)} is not {encoding} text",
            hint='Save it as "CSV UTF-8", or give its encoding, such as cp1252.',
        ) from None


def _find_header(text: str, wanted: tuple[str, ...]) -> _Header:
    """Try each delimiter, and return the first row with a `wanted` column and one more."""
    headers = []
    for delimiter in _DELIMITERS:
        for line, cells in islice(_rows(text, delimiter, strict=False), _MOST_TITLE_ROWS):
            folded = list(map(fold, cells))
            candidates = [folded.index(name) for name in wanted if name in folded]
            if candidates and sum(map(bool, cells)) > 1:
                headers.append(_Header(line, cells, candidates[0], delimiter))
                break
    if not headers:
        raise UsageError(
            f"found no header with a column called {' or '.join(map(quoted, wanted))}, and another",
            hint="Say which column names the images: --key COLUMN, or key= in Python.",
        )
    header = min(headers, key=lambda found: (found.line, -len(found.columns)))
    if repeated := [x for x in header.columns if x and header.columns.count(x) > 1]:
        raise _line_error(
            header.line, f"two columns are called {quoted(repeated[0])}", "Rename one."
        )
    # Many data sets have an image_id column that holds their own ids, not blobsql's.
    present = [name for name in wanted if name in map(fold, header.columns)]
    if ID_COLUMN in present and len(present) > 1:
        problem = f"both {quoted(present[0])} and {quoted(present[1])} could name the images"
        raise _line_error(header.line, problem, "Say which does: --key COLUMN, or key= in Python.")
    return header


def _rows(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and trimmed cells of each row that isn't empty."""
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        if strict:
            raise _line_error(
                reader.line_num, str(error), "Look for a stray quotation mark."
            ) from None


def _image_id(line: int, cell: str) -> int:
    digits = cell.removeprefix("i")
    if not digits.isdecimal() or len(digits) > 30:
        raise _line_error(line, f"{quoted(cell)} is not an image id", "Use digits alone.")
    return int(digits)


def _line_error(line: int, problem: str, hint: str) -> UsageError:
    return UsageError(f"can't read line {line}: {problem}", hint=hint)
