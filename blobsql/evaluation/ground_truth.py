"""Ground-truth labels for images: from their folders' names, a CSV file or a SELECT."""

import os
from collections.abc import Container, Iterable, Mapping, Sequence
from operator import index
from pathlib import PurePath
from typing import Any, TypeAlias

import psycopg
from psycopg.rows import tuple_row

from blobsql.client.collection import Collection
from blobsql.client.connection import atomic
from blobsql.errors import UsageError, suggestion
from blobsql.library import metadata_csv, name_lookup
from blobsql.model.spelling import fold
from blobsql.store import catalog, inventory
from blobsql.store.session import Row
from blobsql.text import plain, printable, quoted

# From an image's id or name to its label, or a list of labels.
Labels: TypeAlias = Mapping[Any, Any]

_ID_COLUMNS = ("id", "image_id")


def searchable_sources(collection: Collection) -> Sequence[Row]:
    """Return the sources of a collection's searchable images. Raise if it doesn't exist."""
    catalog.check_version(collection.session)
    catalog.find(collection.session, collection.name)
    return inventory.searchable_sources(collection.session, collection.name)


def from_folders(collection: Collection) -> Labels:
    """Label each image with the name of its folder, or of all the folders that hold a copy."""
    return folder_labels(searchable_sources(collection))


def folder_labels(rows: Iterable[Row]) -> Labels:
    """Return, by image id, the names of the folders that these sources are in."""
    labels: dict[int, list[str]] = {}
    for source in rows:
        folder = PurePath(source["path"] or source["key"]).parent.name
        labels.setdefault(source["image_id"], []).append(folder)
    return labels


def from_table(
    path: "str | os.PathLike[str]",
    *,
    column: str | None = None,
    separator: str | None = None,
    key: str | None = None,
    encoding: str = "utf-8",
) -> Labels:
    """Take labels from a CSV or TSV file, read as `attach_csv` reads one.

    They are in `column`: by default that called label, or the only one besides the image's.
    An image may have several rows, and `separator` splits several labels in one cell.
    """
    rows = [(image, row) for _, image, row in metadata_csv.records(path, key, encoding)]
    columns = list(dict.fromkeys(name for _, row in rows for name in row))
    if not columns:
        raise UsageError(f"{quoted(path, 500)} holds no labels")
    column = column or (columns[0] if len(columns) == 1 else "label")
    column = known_spelling(column, columns)
    if column not in columns:
        raise UsageError(
            f"no column is called {quoted(column)}{printable(suggestion(column, columns))}",
            hint="Say which holds the labels: --column NAME, or column= in Python.",
        )
    labels: dict[int | str, list[str]] = {}
    for image, row in rows:
        if cell := row.get(column):
            labels.setdefault(image, []).extend(cell.split(separator) if separator else [cell])
    return labels


def from_sql(collection: Collection, select: str) -> Labels:
    """Take labels from your own SELECT of an image and a label, or an array of them.

    The image is an id if its column is called id or image_id, and else a key or a path's end.
    """
    connection = collection.session.connection
    with atomic(connection), psycopg.RawCursor(connection, row_factory=tuple_row) as cursor:
        cursor.execute(select.encode())
        header = [column.name for column in cursor.description or ()]
        if len(header) != 2:
            hint = "For example: SELECT id, meta ->> 'kind' FROM blobsql.images"
            raise UsageError("the SELECT must give two columns: an image and a label", hint=hint)
        labels: dict[int | str, list[str]] = {}
        for image, given in cursor:
            is_id = header[0] in _ID_COLUMNS and isinstance(image, int)
            labels.setdefault(image if is_id else str(image), []).extend(_label_texts(given))
    return labels


def images_by_label(
    collection: Collection, labels: Labels, known: Container[int]
) -> tuple[dict[str, set[int]], list[int | str]]:
    """Return the ids of each label's images, and the names or ids that match no `known` image."""
    names = {image for image in labels if isinstance(image, str)}
    named = name_lookup.find_images(collection.session, collection.name, names)
    found: dict[str, set[int]] = {}
    spellings: dict[str, str] = {}  # labels that look the same are one, spelt as it first was
    unknown: list[int | str] = []
    for image, given in labels.items():
        matches = named.get(image, ()) if image in names else [index(image)]
        ids = {x for x in matches if x in known}
        if len(ids) > 1:
            problem = f"{len(ids):,} images are called {quoted(image)}"
            raise UsageError(problem, hint="Give more of the path.")
        if not ids:
            unknown.append(image if image in names else index(image))
            continue
        for label in _label_texts(given):
            found.setdefault(spellings.setdefault(fold(label), label), set()).update(ids)
    return dict(sorted(found.items())), unknown


def known_spelling(typed: str, known: Iterable[str]) -> str:
    """Return the `known` name that is `typed` but for case and Unicode form, or else `typed`."""
    return next((name for name in known if fold(name) == fold(typed)), typed)


def _label_texts(given: object) -> list[str]:
    """Return one label, or several, as text. Those that are blank, None or NaN are no labels."""
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [text for x in map(plain, several) if x is not None and (text := str(x).strip())]
