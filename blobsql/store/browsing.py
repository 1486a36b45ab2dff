"""Queries for the web page: find images by name or metadata, and list labels and saved names."""

import re
from collections.abc import Sequence
from unicodedata import normalize

from blobsql.errors import UsageError
from blobsql.language import tree
from blobsql.store.session import Row, Session
from blobsql.text import quoted, storable

MOST_WORDS = 20
_WORD = re.compile(r'(?:["“”][^"“”]*["“”]?|[^\s"“”])+')


def _prefilter(text: str) -> str:
    """Return SQL that tests whether a text contains $5. For ASCII it is far faster than `fold`."""
    folded = f"""
        CASE WHEN octet_length({text}) = length({text}) THEN lower({text} COLLATE "default")
        ELSE blobsql.fold({text}) END
    """
    return f"strpos({folded}, blobsql.fold($5::text)) > 0"


# $2 is the word. If it has an equals sign, $3 is what stands before that and $4 what follows.
# $5 is its longest run of letters and digits, which looks the same in folded text and in JSON.
_IMAGES_WITH_WORD = f"""
    SELECT ARRAY(
        SELECT image_id FROM blobsql.source, LATERAL (VALUES (key), (nullif(path, key))) its (name)
        WHERE collection = $1::text AND CASE WHEN {_prefilter("its.name")}
            THEN strpos(blobsql.fold(its.name), blobsql.fold($2::text)) > 0 END
    ) || ARRAY(
        SELECT id FROM blobsql.images,  -- a join, since Citus can't plan these in an EXISTS
            jsonb_each(meta) AS field, jsonb_path_query(field.value, 'strict $.**') part
        WHERE collection = $1::text AND {_prefilter("meta::text")}
        AND {_prefilter("field.value::text")}
        AND jsonb_typeof(part) NOT IN ('object', 'array') AND (
            blobsql.fold(part #>> '{{}}') = blobsql.fold($4::text)
                AND blobsql.fold(field.key) = blobsql.fold($3::text)
            OR strpos(blobsql.fold(part #>> '{{}}'), blobsql.fold($2::text)) > 0
        )
    ) AS ids
"""


def images(session: Session, collection: str, text: str) -> list[int]:
    """Return the sorted ids of the images that match every word of a text, ignoring case.

    A word matches any part of a key, a path or a metadata value. It can also be `field=value`, or
    an id such as i42. Double quotes keep words together.
    """
    words = {re.sub('["“”]', "", word) for word in _WORD.findall(text)}
    if len(words) > MOST_WORDS or not storable(text):
        raise UsageError(f"can't look for {quoted(text)}", hint=f"Type up to {MOST_WORDS} words.")
    found = set(_all_image_ids(session, collection))
    for word in words:
        field, _, value = word.partition("=")
        run = max(re.split(r"[\W_]+", normalize("NFKC", value or field)), key=len)
        pair = (field, value) if value else (None, None)
        (row,) = session.execute(_IMAGES_WITH_WORD, collection, word, *pair, run)
        named = tree.reference(word)
        found &= {*row["ids"], named.id if isinstance(named, tree.ImageId) else None}
    return sorted(found)


def labels(session: Session, collection: str, most: int) -> list[str]:
    """Return up to `most` labels, commonest first. Spellings of one label count together."""
    sql = """
        SELECT min(label) AS label FROM (
            SELECT label, count(*) FROM blobsql.descriptors
            WHERE collection = $1::text AND label IS NOT NULL AND NOT retired GROUP BY label
        ) spellings
        GROUP BY blobsql.fold(label) ORDER BY sum(count) DESC, 1 LIMIT $2::bigint
    """
    return [row["label"] for row in session.execute(sql, collection, most)]


def names(session: Session, collection: str, signature: str) -> Sequence[Row]:
    """Return each `name` that a collection's queries can use, with three flags.

    They say whether it was `taught` rather than saved, stands for a `whole` image rather than a
    blob, and is `shared` by another collection.
    """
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
    """Return `image_id`, `area` and `descriptor` for the blobs of `count` arbitrary images."""
    sql = f"""
        SELECT image_id, area, "{feature}" AS descriptor FROM blobsql.blob
        WHERE image_id = ANY(ARRAY(
            SELECT id FROM blobsql.image WHERE collection = $1::text AND NOT retired
            ORDER BY hash LIMIT $2::bigint
        ))
    """
    return session.execute(sql, collection, count)


def _all_image_ids(session: Session, collection: str) -> list[int]:
    sql = """
        SELECT ARRAY(SELECT id FROM blobsql.images WHERE collection = $1::text ORDER BY id) AS ids
    """
    ids: list[int] = session.execute(sql, collection)[0]["ids"]
    return ids
