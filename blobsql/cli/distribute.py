"""`blobsql distribute`."""

import click

from blobsql.cli.program import connect, database_option, main


@main.command()
@click.option("--shards", type=int, help="How many, for good. Default: citus.shard_count.")
@database_option
def distribute(shards: int | None) -> None:
    """Spread the tables, with what they hold, over the workers of a Citus cluster."""
    click.echo(f"The schema blobsql is distributed over {connect().distribute(shards)} shards.")
