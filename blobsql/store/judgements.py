"""Store and read relevance judgements: which of a query's results a person ticked."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from blobsql.store.session import Session


class Round(NamedTuple):
    """One judge's verdict on one query. `shown` and `ticked` are image ids, in rank order.

    A round that is read from the database also has its `collection`, and in `examples` the ids of
    the images that its query's examples came from.
    """

    query: str
    criterion: str
    judge: str
    shown: Sequence[int]
    ticked: Sequence[int]
    collection: str | None = None
    examples: Sequence[int] = ()


def put(session: Session, round_id: UUID, judged: Round) -> None:
    """Store a round. It replaces any judgements of the same images that have the same id."""
    sql = "DELETE FROM blobsql.judgement WHERE image_id = ANY($2::bigint[]) AND round = $1::uuid"
    session.execute(sql, round_id, judged.shown)
    session.execute(
        """
        INSERT INTO blobsql.judgement
            (round, query, criterion, judge, image_id, shard, rank, ticked)
        SELECT $1::uuid, $2::text, $3::text, $4::text, id, shard, rank, id = ANY($6::bigint[])
        FROM unnest($5::bigint[]) WITH ORDINALITY shown (id, rank) JOIN blobsql.image USING (id)
        """,
        round_id,
        *judged[:5],
    )


def read(session: Session, collection: str | None) -> list[Round]:
    """Return the rounds of one collection or of all, oldest first."""
    rows = session.execute(
        """
        SELECT collection, query, criterion, judge, array_agg(id ORDER BY rank) AS shown,
            coalesce(array_agg(id ORDER BY rank) FILTER (WHERE ticked), '{}') AS ticked
        FROM blobsql.judgement
        JOIN blobsql.image ON (image.id, image.shard) = (judgement.image_id, judgement.shard)
        WHERE collection = coalesce($1::text, collection)
        GROUP BY judged_at, round, collection, query, criterion, judge
        ORDER BY judged_at, round
        """,
        collection,
    )
    return [Round(**row) for row in rows]
