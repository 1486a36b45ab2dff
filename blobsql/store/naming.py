"""Find images by names that are not spelled as they are stored."""

import posixpath
import re
from collections.abc import Iterable, Set
from urllib.parse import unquote

from blobsql import paths
from blobsql.model.spelling import fold
from blobsql.store.session import Session

_ROOTED = re.compile(r"(file:|[a-z]:|~)?/")


def loosely(session: Session, collection: str | None, names: Set[str]) -> dict[str, set[int]]:
    """Return the images that each of a table's names may mean, however it is spelled.

    Whole paths from another machine are taken from the folder that they share. Where that leaves
    several images, those with the longest ending in common stay.
    """
    if not names:
        return {}
    typed = {name: _path(name) for name in names}
    rows = session.execute(
        """
        SELECT key, path, image_id FROM blobsql.source
        WHERE collection = coalesce($1::text, collection)
            AND regexp_replace(blobsql.fold(name), '.*/', '') IN (SELECT unnest($2::text[]))
        """,
        collection,
        list({posixpath.basename(path) for path in typed.values()}),
    )
    images: dict[str, set[int]] = {}
    for row in rows:
        for ending in [fold(row["key"]), *_endings(fold(row["path"] or ""))]:
            images.setdefault(ending, set()).add(row["image_id"])

    foreign = {name for name, path in typed.items() if _ROOTED.match(path) and _elsewhere(name)}
    shared = posixpath.commonprefix([typed[name] for name in foreign]).rpartition("/")[0]
    found = {}
    for name, path in typed.items():
        least = len(path) - len(shared) - 1 if name in foreign else len(path)
        for ending in _endings(path):
            if len(ending) >= least and ending in images:
                found[name] = images[ending]
                break
    return found


def _path(name: str) -> str:
    return fold(unquote(name) if name.startswith("file:") else name).removeprefix("./")


def _elsewhere(name: str) -> bool:
    """Return whether a path's folder is not on this machine. If it is, it means itself alone."""
    return not name.startswith("/") or paths.is_absent(posixpath.dirname(name))


def _endings(path: str) -> Iterable[str]:
    """Yield a path, and what is left after each of its slashes."""
    while path:
        yield path
        path = path.partition("/")[2]
