"""Where the index finds rows and packs: in one server's tables, or in those of one Citus shard."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from blobsql.store.session import Row, Session

NAMES = ["image", "blob", "scene", "pack", "pack_part", "pending"]
_WHOLE = {name: f"blobsql.{name}" for name in NAMES}


class Tables(NamedTuple):
    session: Session
    shard: int | None = None
    names: Mapping[str, str] = _WHOLE

    def execute(self, sql: str, *parameters: object) -> Sequence[Row]:
        """Run a statement that names its tables in braces, as in `SELECT id FROM {image}`."""
        return self.session.execute(sql.format_map(self.names), *parameters)

    def cache_folder(self) -> Path:
        """Each shard has its own, since loading a pack sweeps away the files of unknown ones."""
        folder = self.session.cache_folder()
        return folder if self.shard is None else folder.with_name(f"{folder.name}_{self.shard}")
