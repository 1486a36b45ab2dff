"""What a collection holds: its images by name or metadata, its labels and its saved names."""

import re
from collections.abc import Sequence

from blobsql.errors import UsageError
from blobsql.language import tree
from blobsql.store.session import Row, Session
from blobsql.text import quoted, storable

MOST_WORDS = 20
_WORD = re.compile(r'(?:["“”][^"“”]*["“”]?|[^\s"“”])+')

# $2 is the word. If it has an equals sign, $3 is what stands before that and $4 what follows.
_HAVING = """
    SELECT ARRAY(
        SELECT image_id FROM blobsql.source WHERE collection = $1::text AND (
            strpos(blobsql.fold(key), blobsql.fold($2::text)) > 0
            OR path <> key AND strpos(blobsql.fold(path), blobsql.fold($2::text)) > 0
        )
    ) || ARRAY(
        SELECT id FROM blobsql.images WHERE collection = $1::text AND meta <> '{}' AND EXISTS (
            SELECT FROM jsonb_each(meta) AS field, jsonb_path_query(field.value, 'strict $.**') part
            WHERE jsonb_typeof(part) NOT IN ('object', 'array') AND (
                strpos(blobsql.fold(part #>> '{}'), blobsql.fold($2::text)) > 0
                OR blobsql.fold(field.key) = blobsql.fold($3::text)
                    AND blobsql.fold(part #>> '{}') = blobsql.fold($4::text)
            )
        )
    ) AS ids
"""


def images(session: Session, collection: str, text: str) -> list[int]:
    """Return the images, by rising id, that have every word of a text, however it is spelled.

    A word is part of a key, a path or a value of the metadata; `field=value`; or an id such as
    i42. Double quotes keep words together.
    """
    words = {re.sub('["“”]', "", word) for word in _WORD.findall(text)}
    if len(words) > MOST_WORDS or not storable(text):
        raise UsageError(f"can't look for {quoted(text)}", hint=f"Type up to {MOST_WORDS} words.")
    found = set(_ids(session, collection))
    for word in words:
        field, equals, value = word.partition("=")
        (row,) = session.execute(_HAVING, collection, word, field if equals else None, value)
        named = tree.reference(word)
        found &= {*row["ids"], named.id if isinstance(named, tree.ImageId) else None}
    return sorted(found)


def labels(session: Session, collection: str, most: int) -> list[str]:
    """Return the commonest labels, each in one of its spellings."""
    sql = """
        SELECT min(label) AS label FROM (
            SELECT label, count(*) FROM blobsql.descriptors
            WHERE collection = $1::text AND label IS NOT NULL AND NOT retired GROUP BY label
        ) spellings
        GROUP BY blobsql.fold(label) ORDER BY sum(count) DESC, 1 LIMIT $2::bigint
    """
    return [row["label"] for row in session.execute(sql, collection, most)]


def names(session: Session, collection: str, signature: str) -> Sequence[Row]:
    """Return each usable `name`, and whether it is `taught`, `whole` or `shared` from elsewhere."""
    sql = """
        SELECT DISTINCT ON (name)
            name, learned IS NOT NULL AS taught, blob -> 'number' = '0' AS whole, shared
        FROM (
            SELECT name, learned, blob, false AS shared FROM blobsql.examples
            WHERE collection = $1::text
            UNION ALL
            SELECT name, learned, blob, true FROM blobsql.shared_examples WHERE recipe = $2::text
        ) usable
        ORDER BY name, shared
    """
    return session.execute(sql, collection, signature)


def sample(session: Session, collection: str, feature: str, count: int) -> Sequence[Row]:
    """Return `image_id`, `area` and `descriptor` for the blobs of up to `count` spread images."""
    ids = _ids(session, collection)
    sql = f"""
        SELECT image_id, area, "{feature}" AS descriptor FROM blobsql.descriptors
        WHERE image_id = ANY($1::bigint[])
    """
    return session.execute(sql, ids[:: 1 + len(ids) // count])


def _ids(session: Session, collection: str) -> list[int]:
    sql = """
        SELECT ARRAY(SELECT id FROM blobsql.images WHERE collection = $1::text ORDER BY id) AS ids
    """
    ids: list[int] = session.execute(sql, collection)[0]["ids"]
    return ids
