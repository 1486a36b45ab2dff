"""`python -m blobsql`."""

from blobsql.cli import main

main(prog_name="blobsql")
