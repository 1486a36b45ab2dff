"""`blobsql serve`."""

import os
from contextlib import suppress

import click

from blobsql.cli.program import collection_option, connect, database_option, given_address, main
from blobsql.errors import SetupError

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
@database_option
def serve(port: int, collection: str | None, launch: bool) -> None:
    """Serve a page for browsing and searching, and its JSON API, to this machine only."""
    import socket
    from urllib.parse import urlencode

    import uvicorn

    from blobsql.client.database import address
    from blobsql.server import embedded
    from blobsql.store import catalog
    from blobsql.web import app

    with connect() as database:
        names = [row["name"] for row in database.collections()]
    if collection and collection not in names:
        raise catalog.unknown(collection)
    application = app.create(address(given_address()) or embedded.url())

    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        problem = f"can't listen on port {port}: {os.strerror(error.errno or 0).lower()}"
        raise SetupError(problem, hint="Choose another with --port.") from None
    # Connections inherit this. Without it a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    page = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/"
    page += f"#{urlencode({'collection': collection})}" if collection else ""
    click.echo(f"Serving {page} (Ctrl-C stops)")
    if launch:
        click.launch(page)
    config = uvicorn.Config(application, log_level="warning", timeout_keep_alive=60)
    with suppress(KeyboardInterrupt):  # the usual way to stop, and so no failure
        uvicorn.Server(config).run([listener])
