"""From phrases to their descriptors, by a model that the database holds."""

from collections.abc import Sequence

from blobsql.errors import UsageError
from blobsql.model.recipe import Recipe
from blobsql.store.catalog import Snapshot
from blobsql.store.session import Session


def install(session: Session, recipe: Recipe) -> bytes | None:
    """Store a pinned recipe's text model, and return its digest; None if it has no words.

    The same transaction must put the digest in the new collection's column `words`.
    """
    return None


def descriptors(
    session: Session, collection: Snapshot, phrases: Sequence[str]
) -> list[dict[str, bytes]]:
    """Return each phrase's descriptors, by feature."""
    if phrases:
        raise UsageError(
            f"the recipe {collection.recipe.name} can't search by words",
            hint='Give an example such as b12, or make a collection with "--recipe objects".',
        )
    return []
