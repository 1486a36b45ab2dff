"""What the store needs of a connection, from inside the server or from outside."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

Row: TypeAlias = dict[str, Any]
T = TypeVar("T")


class Session(Protocol):
    in_server: bool

    def execute(self, sql: str, *parameters: object) -> Sequence[Row]:
        """Run one statement. Each parameter is written with its type, as in `$1::bigint[]`."""

    def as_owner(self, work: Callable[[], T], writing: bool = False) -> T:
        """Do some work with the rights of the index's owner, if the session is `in_server`."""

    def pulse(self) -> None:
        """Raise if the statement that is being answered has been cancelled."""

    def cache_folder(self) -> Path:
        """Return the folder for this database's pack files."""

    def lock(self, path: Path) -> AbstractContextManager[object]:
        """Hold a lock file against other processes."""


class Writer(Session, Protocol):
    """A session that can ingest, which only a client's can."""

    def transaction(self) -> AbstractContextManager[object]:
        """Make a block atomic. It commits only where the connection is in autocommit."""

    def execute_as_user(self, sql: str, *parameters: object) -> Sequence[Row]:
        """Run a statement that holds or fires a user's own SQL, under their `search_path`."""

    @property
    def can_copy(self) -> bool:
        """Whether `copy` can be used, which it can't in pipeline mode."""

    def copy(self, table: str, columns: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> None:
        """Load rows by binary COPY. `columns` gives each one's type."""

    @property
    def has_extension(self) -> bool: ...
