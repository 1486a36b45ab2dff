"""From phrases to their descriptors, by a model that the database holds.

The model is rows, so that replicas, dumps and servers without PL/Python need nothing special. Its
first use copies it to a file that all connections map. A query can't write rows, so the descriptors
that have been computed are kept beside that file.

Both are found by the model's digest, which a collection is given when it is created. So whoever
creates another collection can't change what this one's phrases mean.
"""

import json
from collections.abc import Iterator, Sequence
from hashlib import sha256
from mmap import mmap

from blobsql import disk_cache
from blobsql.errors import Error, PhraseError
from blobsql.model.arrays import in_parts
from blobsql.model.recipe import Recipe
from blobsql.store import catalog, mapped_files
from blobsql.store.catalog import Snapshot
from blobsql.store.session import Row, Session
from blobsql.text import quoted
from blobsql.vision import features
from blobsql.vision.words import normalization, phrase_encoder

_PART = 2**22  # bytes


def install(session: Session, recipe: Recipe) -> bytes | None:
    """Store a pinned recipe's text model, and return its digest; None if it has no words.

    The same transaction must put the digest in the new collection's column `words`.
    """
    if not (found := phrase_encoder.feature_of(recipe)):
        return None
    digest, hold = None, "SELECT blobsql.hold_words($1::bytea) AS held"
    for data in in_parts(phrase_encoder.write(recipe, found[1]), _PART):
        previous, digest = digest, _chained(digest, data)
        while not session.execute(hold, digest)[0]["held"]:
            session.execute(
                """
                INSERT INTO blobsql.words_part VALUES ($1::bytea, $2::bytea, $3::bytea)
                ON CONFLICT DO NOTHING
                """,
                digest,
                previous,
                data,
            )
    return digest


def descriptors(
    session: Session, collection: Snapshot, phrases: Sequence[str]
) -> list[dict[str, bytes]]:
    """Return each phrase's descriptors, by feature."""
    if not phrases:
        return []
    recipe = collection.recipe
    if not (found := phrase_encoder.feature_of(recipe)):
        raise normalization.refusal(
            phrases[0],
            f"the recipe {recipe.name} can't search by words",
            'Give an example such as b12, or make a collection with "--recipe objects".',
        )
    feature, words = found
    digest = _digest(session, collection)
    # A key holds all that a descriptor depends on.
    meaning = json.dumps([digest.hex(), feature, recipe.version, recipe.model, words.prompts])
    keys = [(meaning + normalization.normalize(phrase)).encode() for phrase in phrases]
    folder = session.cache_folder() / "phrases"
    known = {key: value for key in keys if (value := disk_cache.recall(folder, key))}
    if new := {key: x for key, x in zip(keys, phrases, strict=True) if key not in known}:
        space = features.find(feature).space
        vectors = phrase_encoder.read(
            _model(session, digest), recipe, words, new.values(), session.pulse
        )
        try:
            for key, vector in zip(new, vectors, strict=True):
                known[key] = space.encode(vector)
                disk_cache.keep(folder, key, known[key])
        except PhraseError:
            raise
        except (LookupError, TypeError, ValueError) as error:  # a writer can store any bytes
            raise _damaged(digest) from error
    return [{feature: known[key]} for key in keys]


def _digest(session: Session, collection: Snapshot) -> bytes:
    rows = session.execute("SELECT words FROM blobsql.named_collection($1::text)", collection.name)
    if not rows:
        raise catalog.unknown(collection.name)
    if rows[0]["words"] is None:
        raise Error(
            f"collection {quoted(collection.name)} was created without its text model",
            hint="Drop it, and create it again with blobsql.",
        )
    return bytes(rows[0]["words"])


def _model(session: Session, digest: bytes) -> mmap:
    return mapped_files.mapped(
        session,
        session.cache_folder() / "words",
        digest,
        parts=lambda: _parts(session, digest),
        needed=lambda other: bool(_part(session, other, 0)),
    )


def _parts(session: Session, digest: bytes) -> Iterator[bytes]:
    """Yield a model's parts from its first, and then raise if they were not the right ones."""
    chain = [digest]
    while (rows := _part(session, chain[-1], 0)) and rows[0]["previous"]:
        chain.append(rows[0]["previous"])
    seen = None
    for link in reversed(chain):
        for row in _part(session, link, _PART):
            seen = _chained(seen, row["data"])
            yield row["data"]
    if seen != digest:
        raise _damaged(digest)


def _damaged(digest: bytes) -> Error:
    return Error(
        f"text model {digest.hex()[:12]} is missing or damaged",
        hint="Restore the table blobsql.words_part from a backup.",
    )


def _part(session: Session, digest: bytes, size: int) -> Sequence[Row]:
    return session.execute("SELECT * FROM blobsql.read_words($1::bytea, $2::integer)", digest, size)


def _chained(previous: bytes | None, data: bytes) -> bytes:
    """Return a part's digest, as the table's check does."""
    return sha256(sha256(previous or b"").digest() + data).digest()
