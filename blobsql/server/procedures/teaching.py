"""Procedures that give a name its meaning."""

from typing import Any

from blobsql.model.blob import Blob
from blobsql.server.procedures import arguments
from blobsql.store import blobs
from blobsql.store.session import Session


def save_example(
    session: Session, name: str | None, blob: Any, collection: str | None = None
) -> list[str]:
    example = (
        Blob.from_json(blob) if isinstance(blob, dict | str) else arguments.whole("blob", blob)
    )
    return [blobs.save(session, name or "", example, collection)]
