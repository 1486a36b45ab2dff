"""The system account that runs the server: the user's own, unless the user is root."""

import os
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

from blobsql.errors import SetupError
from blobsql.paths import is_root

# An id that neither distributions nor systemd hand out, so no other process runs under it.
PRIVATE_ID = 65523
NOBODY_ID = 65534


@dataclass(frozen=True)
class Account:
    """A user and group id, or None for those of this process."""

    user: int | None = None
    group: int | None = None

    def run(self, command: list[str | Path], folder: Path, environment: dict[str, str]) -> None:
        """Run a program in `folder`, out of reach of the terminal's signals.

        The folder is entered before the account changes, so its parents may be closed to it.
        """
        result = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            user=self.user,
            group=self.group,
            extra_groups=None if self.user is None else [],
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        if result.returncode:
            raise SetupError(f"{Path(command[0]).name} failed in {folder}", result.stdout.strip())

    def take_ownership(self, folder: Path) -> None:
        """Make this account the owner of a folder that root created, and of its contents."""
        if self.user is not None and folder.stat().st_uid != self.user:
            # The folder itself comes last, so that an interrupted change is done again.
            for path in [*folder.rglob("*"), folder]:
                os.lchown(path, self.user, PRIVATE_ID)

    def can_reach(self, path: Path) -> bool:
        """Return whether this account may enter every folder above `path`."""
        return self.user is None or all(up.stat().st_mode & stat.S_IXOTH for up in path.parents)


def for_server() -> Account:
    """Return the account that owns the data and runs the server."""
    return Account(PRIVATE_ID, PRIVATE_ID) if is_root() else Account()


def for_initdb() -> Account:
    """Return the account for initdb, which needs one that has a name. Run it in a private folder.

    The private group keeps other processes of `nobody` from tracing it or entering through /proc.
    """
    return Account(NOBODY_ID, PRIVATE_ID) if is_root() else Account()
