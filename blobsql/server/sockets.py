"""Reach the embedded server through the Unix socket in its data directory."""

import hashlib
import os
import socket
import stat
import struct
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from blobsql.errors import SetupError

PORT = 5432  # only names the socket file
SOCKET = f".s.PGSQL.{PORT}"
USER = "postgres"
DATABASE = "blobsql"
LONGEST_PATH = 103  # bytes in a socket's address on macOS; Linux takes 107
PROTOCOL = 3 << 16
TIMEOUT_SECONDS = 60


class State(Enum):
    """What a server says when asked for a connection."""

    DOWN = auto()
    BUSY = auto()  # starting, recovering or stopping
    NO_DATABASE = auto()
    READY = auto()


def connection_string(data: Path) -> str:
    """Return the libpq string, which overrides the PG* variables meant for other servers."""
    quoted = str(_host(data)).replace("\\", "\\\\").replace("'", "\\'")
    return (
        f"host='{quoted}' port={PORT} user={USER} dbname={DATABASE} hostaddr='' options='' "
        "requirepeer='' gssencmode=disable channel_binding=disable target_session_attrs=any"
    )


def state(data: Path) -> State:
    """Probe the server with a raw startup packet, which is far faster than importing a driver."""
    request = f"user\0{USER}\0database\0{DATABASE}\0\0".encode()
    startup = struct.pack("!ii", 8 + len(request), PROTOCOL) + request
    terminate = struct.pack("!ci", b"X", 4)
    with socket.socket(socket.AF_UNIX) as server:
        server.settimeout(TIMEOUT_SECONDS)
        try:
            server.connect(str(_host(data) / SOCKET))
            server.sendall(startup + terminate)
            reply = server.recv(4096)
        except (FileNotFoundError, ConnectionRefusedError):
            return State.DOWN
        except ConnectionError:
            return State.BUSY
    if not reply or b"\0C57P03\0" in reply:  # cannot_connect_now
        return State.BUSY
    return State.NO_DATABASE if b"\0C3D000\0" in reply else State.READY


def _host(data: Path) -> Path:
    """Return the data directory, or a short link to it if libpq can't take its path."""
    address = os.fsencode(data / SOCKET)
    if len(address) <= LONGEST_PATH and b"," not in address and address.isascii():
        return data
    link = _links() / hashlib.sha256(address).hexdigest()[:16]
    with suppress(FileExistsError):
        link.symlink_to(data)
    return link


def _links() -> Path:
    folder = Path(f"/tmp/blobsql-{os.geteuid()}")  # TMPDIR may itself be too long
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.geteuid() or stat.S_IMODE(found.st_mode) != 0o700:
        raise SetupError(
            f"{folder} is not a private folder of yours",
            hint="Remove it, or set BLOBSQL_HOME to a short, plain path.",
        )
    return folder
