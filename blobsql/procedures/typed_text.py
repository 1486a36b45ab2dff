"""The procedure `interpret`, which turns typed text into query text for a collection."""

from datetime import date
from functools import cache

from blobsql.errors import UsageError
from blobsql.interpretation import interpreter
from blobsql.interpretation.interpreter import Searchable
from blobsql.model.spelling import fold
from blobsql.store import browsing, catalog
from blobsql.store.session import Session
from blobsql.vision.models.objects.joint_space import vocabulary
from blobsql.vision.words import phrase_encoder

_MAX_LABELS = 10_000


def interpret(session: Session, text: str, collection: str | None = None) -> list[str]:
    """Return, as the only row, the query that a text most likely means."""
    if not isinstance(text, str):
        raise UsageError("there is no text to search for")
    found = catalog.find(session, collection or catalog.DEFAULT)
    if phrase_encoder.feature_of(found.recipe):
        searchable = _with_phrases()
    else:
        labels = browsing.labels(session, found.name, _MAX_LABELS)
        searchable = Searchable(False, frozenset(map(fold, labels)))
    (row,) = session.execute("SELECT to_char(now(), 'YYYY-MM-DD') AS today")
    today = date.fromisoformat(row["today"])
    return [str(interpreter.interpret(text, searchable, today))]


@cache
def _with_phrases() -> Searchable:
    return Searchable(True, frozenset(vocabulary()), frozenset(vocabulary("surfaces")))
