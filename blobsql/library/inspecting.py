"""A first look at a file that is new or has changed, before any worker is given it."""

from blobsql.library.sources import Item
from blobsql.library.walking import Skipped


def inspected(item: Item, gps: bool) -> Item | Skipped:
    """Return an item with what its sidecars say, unless it is a picture that blobsql drew."""
    return item
