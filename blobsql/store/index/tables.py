"""Run the index's SQL on one server's tables, or on the tables of one Citus shard."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from blobsql.store.session import Row, Session

NAMES = ["image", "blob", "scene", "pack", "pack_part", "pending"]
_UNSHARDED = {name: f"blobsql.{name}" for name in NAMES}


class Tables(NamedTuple):
    """A session, and the real name of each table in `NAMES`. `shard` is None on one server."""

    session: Session
    shard: int | None = None
    names: Mapping[str, str] = _UNSHARDED

    def execute(self, sql: str, *parameters: object) -> Sequence[Row]:
        """Run a statement that names its tables in braces, as in `SELECT id FROM {image}`."""
        return self.session.execute(sql.format_map(self.names), *parameters)

    def cache_folder(self) -> Path:
        """Return the folder for cached pack files.

        Each shard has its own, since loading a pack deletes the files of packs that aren't listed.
        """
        folder = self.session.cache_folder()
        return folder if self.shard is None else folder.with_name(f"{folder.name}_{self.shard}")
