"""Search from an asyncio application: in SQL where the server has PL/Python, or else in a thread.

python examples/async_app.py "CONNECTION STRING"
"""

import asyncio
import sys

from psycopg_pool import AsyncConnectionPool, ConnectionPool

import blobsql

COLORS = ["red", "green", "blue", "yellow"]


async def search_in_sql(pool: AsyncConnectionPool, text: str) -> list[int]:
    """Any async driver can do this. `confined` keeps a user's text inside the collection."""
    async with pool.connection() as connection:
        cursor = await connection.execute(
            """
            SELECT image_id
            FROM blobsql.query(%s, k => 3, collection => 'default', confined => true)
            ORDER BY rank
            """,
            [text],
        )
        return [image async for (image,) in cursor]


async def search_in_thread(pool: ConnectionPool, text: str) -> list[int]:
    """The Python calls block, so they go in a thread. So would `ingest` and `segment`."""

    def search() -> list[int]:
        with pool.connection() as connection:
            results = blobsql.connect(connection).collection("default").query(text, k=3)
        return [row.image_id for row in results]

    return await asyncio.to_thread(search)


async def main(url: str) -> None:
    texts = [f"sketch(color='{color}')" for color in COLORS]
    async with AsyncConnectionPool(url, min_size=2, open=False) as pool:
        in_sql = await asyncio.gather(*(search_in_sql(pool, text) for text in texts))
    with ConnectionPool(url, min_size=2) as blocking:
        in_threads = await asyncio.gather(*(search_in_thread(blocking, text) for text in texts))
    for color, first, second in zip(COLORS, in_sql, in_threads, strict=True):
        print(color, first, second)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
