"""Suggest words to search for, from what a sample of an `objects` collection shows."""

from blobsql.client.database import Database
from blobsql.store import browsing, catalog, vocabularies

_SAMPLE = 250  # images


def words(db: Database, collection: str) -> list[str]:
    """Return a sample's facets, commonest first, or no words if the recipe has no vocabulary."""
    if not vocabularies.built_in(db.session, catalog.find(db.session, collection)):
        return []
    sample = browsing.sample(db.session, collection, _SAMPLE)
    return [row["word"] for row in db.facets(None, among=sample, collection=collection)]
