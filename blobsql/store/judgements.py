"""Store and read what people ticked among a query's results."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import uuid4

from blobsql.store.session import Session


class Round(NamedTuple):
    """One judge's verdict on one query. `shown` and `ticked` are image ids, in rank order."""

    query: str
    criterion: str
    judge: str
    shown: Sequence[int]
    ticked: Sequence[int]


def add(session: Session, judged: Round) -> None:
    session.execute(
        """
        INSERT INTO blobsql.judgement
            (round, query, criterion, judge, image_id, shard, rank, ticked)
        SELECT $1::uuid, $2::text, $3::text, $4::text, id, shard, rank, id = ANY($6::bigint[])
        FROM unnest($5::bigint[]) WITH ORDINALITY shown (id, rank) JOIN blobsql.image USING (id)
        """,
        uuid4(),
        *judged,
    )


def read(session: Session, collection: str | None) -> list[Round]:
    """Return the rounds of one collection or of all, oldest first."""
    rows = session.execute(
        """
        SELECT query, criterion, judge, array_agg(id ORDER BY rank) AS shown,
            coalesce(array_agg(id ORDER BY rank) FILTER (WHERE ticked), '{}') AS ticked
        FROM blobsql.judgement
        JOIN blobsql.image ON (image.id, image.shard) = (judgement.image_id, judgement.shard)
        WHERE collection = coalesce($1::text, collection)
        GROUP BY judged_at, round, query, criterion, judge
        ORDER BY judged_at, round
        """,
        collection,
    )
    return [Round(**row) for row in rows]
