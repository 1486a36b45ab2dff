"""Find the sources that people mean by names: keys, or the ends of paths."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Set
from unicodedata import normalize
from urllib.parse import unquote

from blobsql import paths
from blobsql.errors import UsageError
from blobsql.model.spelling import fold
from blobsql.store import sources
from blobsql.store.session import Session
from blobsql.store.sources import SourceRow
from blobsql.text import quoted, storable

_ROOTED = re.compile(r"(file:|[a-z]:|~)?/")


def find_sources(
    session: Session, collection: str | None, names: Set[str], wary: bool = False
) -> dict[str, list[SourceRow]]:
    """Return the sources that each name may mean, leaving out names that mean none.

    A whole key beats the end of a path, and an exact name beats another spelling. To be `wary`
    is to take no key for one of another case, and no path for one of another machine.
    """
    names = set(filter(storable, names))
    if not names:
        return {}
    rows = sources.named(session, collection, names | set(map(posixpath.basename, names)))
    by_name = _by(rows, lambda x: _endings(x.path or "")) | _by(rows, lambda x: [x.key])
    found = {name: by_name[name] for name in names if name in by_name}
    if others := names - found.keys():
        found |= _loosely(session, collection, others, wary)
    return found


def images(session: Session, collection: str | None, names: Set[str]) -> dict[str, set[int]]:
    """Return the ids of the images that each name may mean."""
    found = find_sources(session, collection, names)
    return {name: {x.image_id for x in meant} for name, meant in found.items()}


def only(name: str, meant: list[SourceRow]) -> list[SourceRow]:
    """Return the sources that a name means, if they are those of one image."""
    if not meant:
        hint = "Give a key, or the end of a path, from blobsql.sources."
        raise UsageError(f"no image is called {quoted(name, 500)}", hint=hint)
    if (count := len({x.image_id for x in meant})) > 1:
        some = ", ".join(quoted(f"{x.collection}: {x.key}", 500) for x in meant[:3])
        raise UsageError(
            f"{count} images are called {quoted(name, 500)}",
            f"They include {some}.",
            "Give more of the path, or the collection.",
        )
    return meant


def _loosely(
    session: Session, collection: str | None, names: Set[str], wary: bool
) -> dict[str, list[SourceRow]]:
    """Find names however they are spelled.

    Whole paths from another machine are taken from the folder that they share. Where that leaves
    several sources, those with the longest ending in common stay.
    """
    typed = {name: fold(_unquoted(name)).removeprefix("./") for name in names}
    rows = sources.named_loosely(session, collection, filter(storable, map(_unquoted, names)))
    by_path = _by(rows, lambda x: _endings(fold(x.path or "")))
    if wary:
        by_key = _by(rows, lambda x: [normalize("NFC", x.key)])
        meant = {x: by_key.get(normalize("NFC", x)) or by_path.get(typed[x]) for x in names}
        return {name: some for name, some in meant.items() if some}

    by_name = by_path | _by(rows, lambda x: [fold(x.key)])
    foreign = {name for name, path in typed.items() if _ROOTED.match(path) and _elsewhere(name)}
    shared = posixpath.commonprefix([typed[name] for name in foreign]).rpartition("/")[0]
    found = {}
    for name, path in typed.items():
        least = len(path) - len(shared) - 1 if name in foreign else len(path)
        if endings := [x for x in _endings(path) if len(x) >= least and x in by_name]:
            found[name] = by_name[endings[0]]
    return found


def _by(
    rows: list[SourceRow], names_of: Callable[[SourceRow], Iterable[str]]
) -> dict[str, list[SourceRow]]:
    found: dict[str, list[SourceRow]] = {}
    for source in rows:
        for name in names_of(source):
            found.setdefault(name, []).append(source)
    return found


def _unquoted(name: str) -> str:
    return unquote(name) if name.startswith("file:") else name


def _elsewhere(name: str) -> bool:
    """Return whether a path's folder is not on this machine. If it is, it means itself alone."""
    return not name.startswith("/") or paths.is_absent(posixpath.dirname(name))


def _endings(path: str) -> Iterator[str]:
    """Yield a path, and what is left after each of its slashes."""
    while path:
        yield path
        path = path.partition("/")[2]
