"""Store and read relevance judgements: which of a query's results a person ticked."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import uuid4

from blobsql.store.session import Session


class Round(NamedTuple):
    """One judge's verdict on one search. `shown` and `ticked` are image ids, in rank order.

    `examples` are the ids of the images that the search's examples came from. `variant` tells
    apart the searches that have one text, and is None in a round of schema format 1 or 2.
    """

    query: str
    criterion: str
    judge: str
    shown: Sequence[int]
    ticked: Sequence[int]
    collection: str | None = None
    examples: Sequence[int] = ()
    variant: str | None = ""


def put(session: Session, judged: Round) -> None:
    """Store a round, in place of any of the same collection, search, criterion and judge."""
    key = (judged.query, judged.variant, judged.criterion, judged.judge)
    session.execute(
        """
        DELETE FROM blobsql.judgement USING blobsql.image
        WHERE hashtextextended(query, 0) = hashtextextended($1::text, 0)  -- for the index
        AND query = $1::text AND variant = $2::text AND criterion = $3::text AND judge = $4::text
        AND image.id = judgement.image_id AND image.shard = judgement.shard
        AND collection = $5::text
        """,
        *key,
        judged.collection,
    )
    session.execute(
        """
        INSERT INTO blobsql.judgement
            (query, variant, criterion, judge, round, image_id, shard, rank, ticked, is_example)
        SELECT $1::text, $2::text, $3::text, $4::text, $5::uuid, id, shard, rank,
            id = ANY($7::bigint[]), id = ANY($8::bigint[])
        FROM unnest($6::bigint[]) WITH ORDINALITY shown (id, rank) JOIN blobsql.image USING (id)
        """,
        *key,
        uuid4(),
        judged.shown,
        judged.ticked,
        judged.examples,
    )


def read(session: Session, collection: str | None) -> list[Round]:
    """Return the rounds of one collection or of all, oldest first, with the examples shown."""
    rows = session.execute(
        """
        SELECT collection, query, variant, criterion, judge, array_agg(id ORDER BY rank) AS shown,
            coalesce(array_agg(id ORDER BY rank) FILTER (WHERE ticked), '{}') AS ticked,
            coalesce(array_agg(id) FILTER (WHERE is_example), '{}') AS examples
        FROM blobsql.judgement
        JOIN blobsql.image ON (image.id, image.shard) = (judgement.image_id, judgement.shard)
        WHERE collection = coalesce($1::text, collection)
        GROUP BY judged_at, round, collection, query, variant, criterion, judge
        ORDER BY judged_at, round
        """,
        collection,
    )
    return [Round(**row) for row in rows]
