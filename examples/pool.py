"""Search from many threads, through a pool of connections.

python examples/pool.py "CONNECTION STRING"
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from psycopg_pool import ConnectionPool

import blobsql

COLORS = ["red", "green", "blue", "yellow"]


def search(pool: ConnectionPool, text: str) -> blobsql.Results:
    # blobsql borrows the connection and leaves nothing in it. The pool commits on its return.
    with pool.connection() as connection:
        return blobsql.connect(connection).collection("default").query(text, k=3)


def main(url: str) -> None:
    with ConnectionPool(url, min_size=2) as pool, ThreadPoolExecutor(4) as threads:
        answers = threads.map(lambda color: search(pool, f"sketch(color='{color}')"), COLORS)
        for color, results in zip(COLORS, answers, strict=True):
            print(color, [row.image_id for row in results])


if __name__ == "__main__":
    main(sys.argv[1])
