"""Login roles that last for one test, and what all tests of whole databases compare."""

from contextlib import contextmanager
from uuid import uuid4

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo


@contextmanager
def login(url, attributes=""):
    """Give the connection string of a new role, which is no superuser, for the same database."""
    name, password = f"blobsql_test_{uuid4().hex[:12]}", uuid4().hex
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}' {attributes}")
    try:
        yield make_conninfo(url, user=name, password=password)
    finally:
        with psycopg.connect(url, autocommit=True) as admin:
            admin.execute(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


@contextmanager
def owner(url):
    """Give a role like a managed server's administrator, who may create a schema and roles."""
    with login(url, "CREATEROLE") as owner_url:
        with psycopg.connect(url, autocommit=True) as admin:
            admin.execute(f"GRANT CREATE ON DATABASE {admin.info.dbname} TO {name_of(owner_url)}")
        yield owner_url


def name_of(url):
    return conninfo_to_dict(url)["user"]


def answers(db):
    """Return the ids, scores and matching blobs of a few searches."""
    texts = ["like(b1)", "like(b2) AND (like(b9) OR left_of(b3, b4))", "like(i2)"]
    return [
        [
            (row.image_id, round(row.score, 5), [match["blob_id"] for match in row.matches])
            for row in db.query(text, None)
        ]
        for text in texts
    ]
