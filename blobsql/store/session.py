"""The store's interface to a database connection. PL/Python and psycopg each implement it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

Row: TypeAlias = dict[str, Any]
T = TypeVar("T")


class Session(Protocol):
    """A connection that can search, inside a backend or from a client."""

    in_server: bool  # whether this code runs inside a PostgreSQL backend

    def execute(self, sql: str, *parameters: object) -> Sequence[Row]:
        """Run one statement. Each parameter is written with its type, as in `$1::bigint[]`."""

    def as_owner(self, work: Callable[[], T], writing: bool = False) -> T:
        """Call `work` with the rights of the index's owner. A client keeps its own rights."""

    def check_cancel(self) -> None:
        """Raise if the current statement has been cancelled. Call this often in long loops."""

    def cache_folder(self) -> Path:
        """Return the folder for this database's cached files: packs, text models and phrases."""

    def lock(self, path: Path) -> AbstractContextManager[object]:
        """Lock a file against other processes for the length of a block."""


class Writer(Session, Protocol):
    """A session that can also ingest. Only a client's session can."""

    def transaction(self) -> AbstractContextManager[object]:
        """Make a block atomic. It commits only where the connection is in autocommit."""

    def execute_as_user(self, sql: str, *parameters: object) -> Sequence[Row]:
        """Run a statement under the user's `search_path`, for their own SQL or triggers."""

    @property
    def can_copy(self) -> bool:
        """Whether `copy` can be used. It can't in pipeline mode."""

    def copy(self, table: str, columns: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> None:
        """Load rows by binary COPY. `columns` gives each one's type."""

    @property
    def has_extension(self) -> bool:
        """Whether the server has blobsql's PL/Python functions."""
