"""`blobsql worker`, which describes the rows of followed tables."""

import logging
import signal
from collections import Counter
from collections.abc import Sequence
from functools import partial

import click

from blobsql.cli.program import (
    database_option,
    db_option_value,
    device_option,
    jobs_option,
    main,
    note,
    roots_option,
)
from blobsql.text import printable


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@main.command()
@click.option("--once", is_flag=True, help="End when no row is waiting.")
@roots_option
@jobs_option
@device_option
@database_option
def worker(once: bool, roots: Sequence[str], jobs: int | None) -> None:
    """Describe the waiting rows of the tables that blobsql.follow() was called on."""
    from blobsql.client.database import connect
    from blobsql.client.worker_service import WorkerService
    from blobsql.store import catalog, following

    context, address = click.get_current_context(), db_option_value()
    with connect(address) as database:
        catalog.check_version(database.session)
        if not following.followed_collections(database.session):
            note(
                "No table is followed yet. In SQL, call blobsql.follow('TABLE', 'KEY', 'PICTURE')."
            )
    service = WorkerService(lambda: connect(address).connection, roots, jobs, once)

    log, handler = logging.getLogger("blobsql"), _NoteHandler()
    context.call_on_close(partial(log.setLevel, log.level))
    context.call_on_close(partial(log.removeHandler, handler))
    log.setLevel(logging.INFO)
    log.addHandler(handler)

    def stop(number: int, _frame: object) -> None:
        service.stop()
        signal.signal(number, signal.SIG_DFL)  # so that a second signal ends it at once

    for number in (signal.SIGINT, signal.SIGTERM):
        context.call_on_close(partial(signal.signal, number, signal.signal(number, stop)))

    counts = Counter[str]()
    for collection, outcome in service.run():
        counts[outcome.status] += 1
        row = printable(f"{collection}: {outcome.key}")
        if outcome.failure:
            note(f"failed: {row}: {outcome.failure.reason}")
        for dropped in outcome.dropped:
            note(f"dropped: {row}: {printable(dropped.reason)}")
    click.echo(", ".join(f"{counts[x]:,} {x}" for x in ("added", "removed", "failed")))
    context.exit(1 if once and counts["failed"] else 0)
