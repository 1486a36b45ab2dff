"""Find images by name, metadata or date, and list a collection's labels and saved names."""

import re
from collections.abc import Sequence

import numpy as np

from blobsql.errors import UsageError
from blobsql.language import tree
from blobsql.model.arrays import Ints
from blobsql.store.blobs import OF_COLLECTION
from blobsql.store.session import Row, Session
from blobsql.text import quoted, storable

_WORD = re.compile(r'(?:["“”][^"“”]*["“”]?|[^\s"“”])+')


def images_meeting(session: Session, collection: str, function: str, argument: str) -> Ints:
    """Return the sorted ids of the images that meet a condition: `taken` or `named`."""
    assert function in ("taken", "named")
    sql = f"SELECT blobsql.images_{function}($1::text, $2::text) AS ids"
    return np.array(session.execute(sql, collection, argument)[0]["ids"], np.int64)


def images(session: Session, collection: str, text: str) -> list[int]:
    """Return the sorted ids of the images that match every word of a text, as `named` does.

    A word matches any part of a key, a path or a metadata value. It can also be `field=value`, or
    an id such as i42. Double quotes keep words together.
    """
    words = set(_WORD.findall(text))
    if len(words) > tree.MAX_NAME_WORDS or not storable(text):
        hint = f"Type up to {tree.MAX_NAME_WORDS} words."
        raise UsageError(f"can't look for {quoted(text)}", hint=hint)
    ids = {word: x.id for word in words if isinstance(x := tree.reference(word), tree.ImageId)}
    others = " ".join(word for word in _WORD.findall(text) if word not in ids)
    found = set(images_meeting(session, collection, "named", others).tolist())
    for word, image_id in ids.items():
        found &= {image_id, *images_meeting(session, collection, "named", word).tolist()}
    return sorted(found)


def labels(session: Session, collection: str, most: int) -> list[str]:
    """Return up to `most` labels, commonest first. Spellings of one label count together."""
    sql = f"""
        SELECT min(label) AS label FROM (
            SELECT label, count(*) FROM blobsql.descriptors
            WHERE {OF_COLLECTION} AND label IS NOT NULL AND NOT retired GROUP BY label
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


def sample(session: Session, collection: str, count: int) -> list[int]:
    """Return the ids of `count` arbitrary images."""
    sql = """
        SELECT id FROM blobsql.image WHERE collection = $1::text AND NOT retired
        ORDER BY hash LIMIT $2::bigint
    """
    return [row["id"] for row in session.execute(sql, collection, count)]
