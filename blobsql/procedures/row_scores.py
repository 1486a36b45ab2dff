"""The procedure `shows`, which gives one row's score, and the cache that makes it quick for many.

SQL calls it once for each row. The first calls each score one image from its rows, which takes the
same time in any size of collection. If a statement goes on calling, one search scores all images.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from blobsql.engine import scoring
from blobsql.engine.batch import Batch
from blobsql.engine.tuning import Context
from blobsql.errors import UsageError
from blobsql.language import tree
from blobsql.language.parser import parse
from blobsql.model.arrays import Floats, Ints
from blobsql.procedures import arguments
from blobsql.procedures.query_preparation import Request, prepare
from blobsql.store import cache_scope, catalog, following, index, selection
from blobsql.store.index import contents
from blobsql.store.session import Session

T = TypeVar("T")

# Scoring one image from its rows costs as much as 100 to 300 images of a search. So when the
# collection is searched, single images have taken at least a tenth as long as that will.
_IMAGES_PER_CALL = 1000
_MAX_QUERIES = 128  # kept for one statement
_MAX_QUERIES_BY_KEY = 8  # of those, how many keep a dict of every key, which takes more memory


def shows(session: Session, key: str, text: str, **options: Any) -> list[float | None]:
    """Return one row: the score of the image with this key, or None if none can be searched."""
    scorer = _scorer(session, arguments.request(text, **options))
    return [scorer.score(session, key) if scorer else None]


class StatementCache:
    """Does as `shows` does inside a backend, and keeps plans and scores until the statement ends.

    It needs no `cache_scope`: nothing outlasts the client's message, or a change of role.
    """

    def __init__(self) -> None:
        self._stamp = b""
        self._scorers: dict[tuple[object, ...], _Scorer] = {}

    def known(self, stamp: bytes, key: str | None, asked: tuple[object, ...]) -> float | None:
        """Return a key's score if a search has found it. `asked` is the rest of the arguments."""
        scorer = self._scorers.get(asked) if stamp == self._stamp else None
        return scorer.by_key.get(key) if scorer else None

    def shows(
        self,
        session: Session,
        collection: str,
        key: str,
        text: str,
        bindings: str | None,
        confined: bool,
    ) -> float | None:
        """Return a row's score. `bindings` is JSON."""
        # The stamp is read here, and not passed in, so that no caller can give another role's.
        stamp = session.execute("SELECT blobsql.statement_stamp() AS stamp")[0]["stamp"]
        if stamp != self._stamp or len(self._scorers) > _MAX_QUERIES:
            self._stamp, self._scorers = stamp, {}
        asked = collection, text, bindings, confined
        scorer = self._scorers.get(asked)
        if not scorer or (scorer.tenant and scorer.tenant != cache_scope.tenant(session)):
            catalog.check_version(session)
            options = arguments.decoded(f'{{"bindings": {bindings or "null"}}}')
            request = arguments.request(text, collection=collection, confined=confined, **options)
            scorer = _scorer(session, request, by_key=len(self._scorers) < _MAX_QUERIES_BY_KEY)
            if not scorer:
                return None
            if scorer.stamp_suffices or not _reads_tables(parse(text)):
                self._scorers[asked] = scorer
            elif scorer.tests_rows and (tenant := cache_scope.tenant(session)):
                # Planning again would list the table's keys, for each row.
                scorer.tenant, self._scorers[asked] = tenant, scorer
        return scorer.score(session, key)


def _scorer(session: Session, request: Request, by_key: bool = False) -> "_Scorer | None":
    """Return a query's scorer, or None if every row waits for the first worker."""
    try:
        return _Scorer(session, request, by_key)
    except UsageError:
        if not following.awaits_first_worker(session, request.collection or catalog.DEFAULT):
            raise
    parse(str(request.query))  # to raise a mistake in it now
    return None


def _reads_tables(query: tree.Query) -> bool:
    """Return whether a query's plan depends on stored rows, as one of only words doesn't."""
    reading = tree.BlobId | tree.ImageId | tree.Center | tree.Bound | tree.Label | tree.Condition
    return any(isinstance(node, reading) for node in query.walk())


class _Scorer:
    """Scores rows by one query. With `by_key`, it may remember which image each key has."""

    def __init__(self, session: Session, request: Request, by_key: bool = False) -> None:
        self._plan, self._collection = prepare(session, request)
        # Under a policy or on Citus, what the caller sees can change while the stamp doesn't. So
        # there each key is looked up afresh.
        self.stamp_suffices = not (self._collection.restricted or self._collection.distributed)
        # To read any image under a followed table's policies, the server lists the table's keys.
        # Testing one row of the table, and then reading as the owner, avoids that.
        restricted, name = self._collection.restricted, self._collection.name
        self._row_test = following.row_test(session, name) if restricted else None
        self.tests_rows = self._row_test is not None
        self.tenant: str | None = None  # if the plan holds examples that only this tenant may see
        self._keeps_keys, self._calls = by_key and self.stamp_suffices, 0
        # These stay empty until the collection is searched. The arrays are in order of image id.
        self.by_key: dict[str | None, float] = {}
        self._ids: Ints = np.empty(0, np.int64)
        self._scores: Floats = np.empty(0)

    def score(self, session: Session, key: str) -> float | None:
        """Return the score of the image with this key, or None if there is none.

        Several tenants may each have an image with the key. The best of those counts.
        """
        if key in self.by_key:
            return self.by_key[key]
        image_ids = self._read(session, selection.images_with_key, self._collection.name, key)
        if image_ids and self._row_test and not session.execute(self._row_test, key):
            return None
        return max((score for x in image_ids for score in self._image(session, x)), default=None)

    def _image(self, session: Session, image_id: int) -> list[float]:
        """Return an image's score, or nothing if it has just been removed."""
        if not self._searched(image_id) and self._worth_a_search(session):
            self._search(session)
        if found := self._searched(image_id):
            return found
        recipe, context = self._collection.recipe, Context(session.check_cancel)
        packs = self._read(session, contents.packs_of_image, recipe, image_id)
        batches = (Batch(pack, np.array([0])) for pack in packs)
        return [scoring.score(self._plan, x, context).scores.item() for x in batches]

    def _searched(self, image_id: int) -> list[float]:
        """Return an image's score if a search has given it, or else nothing."""
        place = self._ids.searchsorted(image_id)
        is_there = place < len(self._ids) and self._ids[place] == image_id
        return [self._scores.item(place)] if is_there else []

    def _read(self, session: Session, read: Callable[..., list[T]], *given: object) -> list[T]:
        """Return `read(session, *given)`, run as the owner if `score` tests the table's row."""
        work = partial(read, session, *given)
        return session.as_owner(work) if self._row_test else work()

    def _worth_a_search(self, session: Session) -> bool:
        """Count a call that found no score, and return whether to search the whole collection.

        It decides only at the 4th call, the 8th, the 16th and so on, so counting costs little.
        """
        self._calls += 1
        if self._calls < 4 or self._calls.bit_count() > 1:
            return False
        limit = self._calls * _IMAGES_PER_CALL
        return not selection.has_more_than(session, self._collection.name, limit)

    def _search(self, session: Session) -> None:
        """Score every image."""
        found = index.of(session, self._collection).rank(self._plan, None)
        ids, scores = found.scored.ids, found.scored.scores
        self._ids, self._scores = np.sort(ids), scores[ids.argsort()]
        if self._keeps_keys:  # worst first, so that a key keeps its best score
            self.by_key = dict(zip(found.keys[::-1], scores[::-1].tolist(), strict=True))
