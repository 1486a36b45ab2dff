"""A table of listings for a collection to follow, and comparisons of the two."""

from functools import cache

import paintings

RECIPE = "obir_grid"  # the quickest
COLUMNS = "id integer PRIMARY KEY, photo bytea, title text, price numeric"
TABLE = f"CREATE TABLE listings ({COLUMNS})"
PARTITIONED = f"""
    CREATE TABLE listings ({COLUMNS}) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF listings FOR VALUES FROM (MINVALUE) TO (4);
    CREATE TABLE high PARTITION OF listings FOR VALUES FROM (4) TO (100)
"""
FOLLOW = f"SELECT blobsql.follow('listings', 'id', 'photo', NULL, '{RECIPE}', '{{title}}')"
_ROWS = "SELECT id::text, sha256(photo), title FROM listings WHERE photo IS NOT NULL"
_IMAGES = """
    SELECT key, hash, meta ->> 'title' FROM blobsql.image
    WHERE collection = 'listings' AND NOT retired
"""

photo = cache(paintings.png)


def insert(connection, ids, table="listings"):
    """Insert a row for each id, with the picture that has that seed."""
    sql = f"INSERT INTO {table} SELECT * FROM unnest(%s::integer[], %s::bytea[], %s::text[])"
    connection.execute(sql, [list(ids), [photo(n) for n in ids], [f"item {n}" for n in ids]])


def stale(connection):
    """Return the searchable images that differ from the table in key, picture or title."""
    return connection.execute(f"{_IMAGES} EXCEPT ALL {_ROWS}").fetchall()


def missing(connection):
    """Return the rows that have a picture, but no searchable image of it."""
    return connection.execute(f"{_ROWS} EXCEPT ALL {_IMAGES}").fetchall()


def found(db, collection="listings"):
    """Return, in order, the keys that a search of the whole collection gives."""
    sql = "SELECT max(id) FROM blobsql.images WHERE collection = %s"
    (example,) = db.connection.execute(sql, [collection]).fetchone()
    return sorted(row.key for row in db.query(f"like(i{example})", None)) if example else []


def settle(db, **options):
    """Run a worker until no row waits, and check that the collection then equals the table."""
    report = db.work(jobs=0, **options)
    assert stale(db.connection) == missing(db.connection) == []
    status = "SELECT waiting, failed, problem FROM blobsql.following WHERE collection = 'listings'"
    assert db.connection.execute(status).fetchall() == [(0, 0, None)]
    return report
