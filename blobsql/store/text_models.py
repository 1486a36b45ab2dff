"""Store the models that turn phrases into descriptors, and map them as files.

A model is stored as rows, so that replicas, dumps and servers without PL/Python need nothing
special. Its first use copies it to a file that all connections map.

A model is found by its digest, which a collection records when it is created. So whoever creates
another collection can't change what this one's phrases mean.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from hashlib import sha256
from mmap import mmap

from blobsql.errors import Error
from blobsql.model.arrays import split_bytes
from blobsql.model.recipe import Recipe
from blobsql.store import catalog, mapped_files
from blobsql.store.session import Row, Session
from blobsql.text import quoted
from blobsql.vision.models import progress
from blobsql.vision.words import phrase_encoder

_PART_BYTES = 2**22


def install(session: Session, recipe: Recipe) -> bytes | None:
    """Store a pinned recipe's text model, and return its digest; None if the recipe has none.

    The same transaction must put the digest in the new collection's column `words`.
    """
    if not (found := phrase_encoder.feature_of(recipe)):
        return None
    parts = split_bytes(phrase_encoder.write(recipe, found[1]), _PART_BYTES)
    return insert(session, progress.track(parts, "Storing the text model in the database", None))


def insert(session: Session, parts: Iterable[bytes]) -> bytes | None:
    """Store those of a model's parts that are not stored yet, and return the model's digest."""
    digest, lock = None, "SELECT blobsql.lock_text_model_part($1::bytea) AS stored"
    for data in parts:
        previous, digest = digest, _part_digest(digest, data)
        while not session.execute(lock, digest)[0]["stored"]:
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


def digest_of(session: Session, collection: str) -> bytes:
    """Return the digest of a collection's text model."""
    rows = session.execute("SELECT words FROM blobsql.named_collection($1::text)", collection)
    if not rows:
        raise catalog.unknown(collection)
    if rows[0]["words"] is None:
        raise Error(
            f"collection {quoted(collection)} was created without its text model",
            hint="Drop it, and create it again with blobsql.",
        )
    return bytes(rows[0]["words"])


def mapped(session: Session, digest: bytes) -> mmap:
    """Map a text model's file, after copying it from its rows if need be."""
    return mapped_files.mapped(
        session,
        session.cache_folder() / "words",
        _StoredModel(session, digest),
        needed=lambda other: bool(_StoredModel(session, other).part_sizes()),
    )


def damaged(digest: bytes) -> Error:
    """Return the error for a text model that can't be read."""
    return Error(
        f"text model {digest.hex()[:12]} is missing or damaged",
        hint="Restore the table blobsql.words_part from a backup.",
    )


@dataclass
class _StoredModel:
    """A text model as a `mapped_files.StoredFile`."""

    session: Session
    digest: bytes

    @cached_property
    def _parts(self) -> Sequence[Row]:
        sql = "SELECT * FROM blobsql.text_model_parts($1::bytea)"
        return self.session.execute(sql, self.digest)

    def part_sizes(self) -> list[int]:
        return [row["size"] for row in self._parts]

    def read_part(self, number: int) -> bytes:
        sql = "SELECT blobsql.read_text_model_part($1::bytea) AS data"
        return self.session.execute(sql, self._parts[number]["digest"])[0]["data"] or b""

    def verify(self, parts: Iterable[bytes]) -> None:
        if reduce(_part_digest, parts, b"") != self.digest:
            raise damaged(self.digest)


def _part_digest(previous: bytes | None, data: bytes) -> bytes:
    """Return a part's digest, which covers all the parts before it, as the table's check does."""
    return sha256(sha256(previous or b"").digest() + data).digest()
