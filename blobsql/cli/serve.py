"""`blobsql serve`: run the web page and its API on this machine."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import click

from blobsql.cli.program import (
    collection_option,
    connect,
    database_option,
    db_option_value,
    device_option,
    main,
    roots_option,
)
from blobsql.errors import SetupError, UsageError

_LOOPBACK = "127.0.0.1"


@main.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8765,
    show_default=True,
    help="The port, or 0 for any that is free.",
)
@collection_option
@click.option("--open", "launch", is_flag=True, help="Open the page in a browser.")
@click.option(
    "--token",
    envvar="BLOBSQL_TOKEN",
    metavar="SECRET",
    help="The secret. Default: BLOBSQL_TOKEN, which the process list doesn't show, or a new one.",
)
@roots_option
@device_option
@database_option
def serve(
    port: int, collection: str | None, launch: bool, token: str | None, roots: tuple[str, ...]
) -> None:
    """Serve a page for browsing and searching, and its JSON API, to those who have its link."""
    import secrets
    import socket
    from urllib.parse import urlencode

    import uvicorn

    from blobsql.client.database import address
    from blobsql.store import catalog
    from blobsql.web import app

    token = secrets.token_hex(24) if token is None else token
    if not re.fullmatch("[!-~]+", token):
        raise UsageError("this can't be a token", hint="Use ASCII characters, and no space.")
    with connect() as database:
        names = [row["name"] for row in database.collections()]
    if collection and collection not in names:
        raise catalog.unknown(collection)
    application = app.create(address(db_option_value()), token, roots)

    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        problem = f"can't listen on port {port}: {os.strerror(error.errno or 0).lower()}"
        raise SetupError(problem, hint="Choose another with --port.") from None
    # Connections inherit this. Without it a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    page = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?{urlencode({'token': token})}"
    page += f"#{urlencode({'collection': collection})}" if collection else ""
    click.echo(f"Serving {page} (Ctrl-C stops)")
    config = uvicorn.Config(application, log_level="warning", timeout_keep_alive=60)
    # Ctrl-C is the usual way to stop, and so not a failure.
    with suppress(KeyboardInterrupt), _open_in_browser(page) if launch else nullcontext():
        uvicorn.Server(config).run([listener])


@contextmanager
def _open_in_browser(page: str) -> Iterator[None]:
    """Open a link through a private file, since every account can read a browser's arguments."""
    import html
    import webbrowser
    from pathlib import Path
    from tempfile import TemporaryDirectory
    from threading import Thread

    with TemporaryDirectory(prefix="blobsql-") as folder:
        file = Path(folder, "open.html")
        file.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(page)}">')
        # A browser that runs in the terminal returns only when it is closed.
        Thread(target=webbrowser.open, args=[file.as_uri()], daemon=True).start()
        yield
