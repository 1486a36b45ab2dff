"""Which collections a call may reach."""

from blobsql.client.session import ClientSession
from blobsql.errors import UsageError
from blobsql.store import catalog
from blobsql.text import quoted


class Scoped:
    """A session, confined to one collection or not."""

    def __init__(self, session: ClientSession, confinement: str | None) -> None:
        self.session, self._confinement = session, confinement

    def _named(self, collection: str | None) -> str | None:
        """Return the collection that a call is about, or None if it is about any."""
        _ = self.session.has_extension  # refuses a database that is not set up
        if collection is None:
            return self._confinement
        if self._confinement not in (None, collection):
            raise UsageError(f"this handle reaches only collection {quoted(self._confinement)}")
        return catalog.check_name(collection)

    def _target(self, collection: str | None) -> str:
        """Return the collection that a call writes to."""
        return self._named(collection) or catalog.DEFAULT
