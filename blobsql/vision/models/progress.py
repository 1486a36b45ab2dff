"""Progress bars for the slow steps of preparing a model."""

from collections.abc import Iterable, Iterator
from threading import RLock
from typing import Any, TypeVar

T = TypeVar("T")


def options(total: int | None) -> dict[str, Any]:
    """Return tqdm's options for a bar that shows only if its step takes seconds.

    Updates are few, since in a log or under the ingest's own bar each becomes a line.
    """
    return {"miniters": (total or 0) // 20, "mininterval": 2, "maxinterval": 600, "delay": 2}


def track(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    """Yield the items, with a bar on standard error."""
    from tqdm import tqdm  # type: ignore[import-untyped]

    class Bar(tqdm):  # type: ignore[misc]
        pass

    # tqdm's own lock is a semaphore, which a killed worker would leak, with a warning at exit.
    Bar.set_lock(RLock())
    layout = "{desc}: " + ("{percentage:3.0f}% |{bar}| {remaining} left" if total else "{elapsed}")
    yield from Bar(items, description, total, bar_format=layout, **options(total))
