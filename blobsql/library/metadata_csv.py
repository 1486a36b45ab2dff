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
NAMING_COLUMNS = (ID_COLUMN, "key", "path", "file", "filename", "file name", "file_name", "image")
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20  # that may stand above the header


class _Header(NamedTuple):
    """The header's last line and its cells, the place of the naming one, and what parts them."""

    line: int
    columns: list[str]
    naming: int
    delimiter: str


def read(
    path: "str | os.PathLike[str]", key: str | None, encoding: str
) -> dict[int | str, dict[str, str]]:
    """Return the cells that aren't empty, by the name or id in their rows' column `key`."""
    rows: dict[int | str, dict[str, str]] = {}
    for line, image, values in records(path, key, encoding):
        row = rows.setdefault(image, {})
        for column, value in values.items():
            if row.setdefault(column, value) != value:
                problem = f"{quoted(image)} already has {quoted(row[column])} for {quoted(column)}"
                raise _fault(line, problem, "Keep one of the rows.")
    return rows


def records(
    path: "str | os.PathLike[str]", key: str | None, encoding: str
) -> Iterator[tuple[int, int | str, dict[str, str]]]:
    """Yield each row's line number, the image that it names, and its cells that aren't empty."""
    text = _text(Path(path), encoding)
    if not text.strip():
        raise UsageError(f"found no header: {quoted(path, 500)} is empty")
    header = _header(text, (fold(key),) if key else NAMING_COLUMNS)
    columns, naming = header.columns, header.columns[header.naming]
    for line, cells in _rows(text, header.delimiter, strict=True):
        if line <= header.line or cells[: len(columns)] == columns:
            continue
        values = dict(zip(columns, cells, strict=False))
        if any(cells[len(columns) :]):
            problem = f"it has {len(cells)} cells, and the header {len(columns)}"
            raise _fault(line, problem, f"Quote cells that hold {quoted(header.delimiter)}.")
        values.pop("", None)  # a column without a name, such as row numbers
        if not (name := values.pop(naming, "")):
            raise _fault(
                line, f"its {quoted(naming)} is empty", "Name an image, or delete the row."
            )
        image = _id(line, name) if fold(naming) == ID_COLUMN else name.removeprefix("./")
        yield line, image, {column: value for column, value in values.items() if value}


def _text(path: Path, encoding: str) -> str:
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


def _header(text: str, wanted: tuple[str, ...]) -> _Header:
    """Find the first row with a naming column and another, by whichever delimiter shows it."""
    headers = []
    for delimiter in _DELIMITERS:
        for line, cells in islice(_rows(text, delimiter, strict=False), _TITLE_ROWS):
            folded = list(map(fold, cells))
            naming = [folded.index(name) for name in wanted if name in folded]
            if naming and sum(map(bool, cells)) > 1:
                headers.append(_Header(line, cells, naming[0], delimiter))
                break
    if not headers:
        raise UsageError(
            f"found no header with a column called {' or '.join(map(quoted, wanted))}, and another",
            hint="Say which column names the images: --key COLUMN, or key= in Python.",
        )
    header = min(headers, key=lambda found: (found.line, -len(found.columns)))
    if twice := [x for x in header.columns if x and header.columns.count(x) > 1]:
        raise _fault(header.line, f"two columns are called {quoted(twice[0])}", "Rename one.")
    # Many data sets have an image_id of their own, which is none of ours.
    present = [name for name in wanted if name in map(fold, header.columns)]
    if ID_COLUMN in present and len(present) > 1:
        problem = f"both {quoted(present[0])} and {quoted(present[1])} could name the images"
        raise _fault(header.line, problem, "Say which does: --key COLUMN, or key= in Python.")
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
            raise _fault(reader.line_num, str(error), "Look for a stray quotation mark.") from None


def _id(line: int, cell: str) -> int:
    digits = cell.removeprefix("i")
    if not digits.isdecimal() or len(digits) > 30:
        raise _fault(line, f"{quoted(cell)} is not an image id", "Use digits alone.")
    return int(digits)


def _fault(line: int, problem: str, hint: str) -> UsageError:
    return UsageError(f"can't read line {line}: {problem}", hint=hint)
