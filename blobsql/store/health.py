"""Facts about a database's privileges, policies and index, for `blobsql doctor`."""

from collections.abc import Mapping, Sequence
from hashlib import sha256

from blobsql.store.session import Row, Session

READING = dict.fromkeys(
    [
        *("format", "collection", "image", "source", "blob", "scene", "picture", "pack"),
        *("pack_part", "images", "descriptors", "image_descriptors", "examples", "pending"),
    ],
    "SELECT",
)
WRITING = dict.fromkeys(["collection", "image", "source", "blob", "scene", "picture"], "INSERT")
_PACKING = dict.fromkeys(["pack", "pack_part"], "INSERT")


def lacking(session: Session, needed: Mapping[str, str]) -> list[str]:
    """Return the tables and views on which this role lacks the privilege given."""
    rows = session.execute(
        """
        SELECT name FROM unnest($1::text[], $2::text[]) needed (name, privilege)
        JOIN pg_class ON relname = name AND relnamespace = to_regnamespace('blobsql')
        WHERE NOT (
            has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, privilege)
        )
        ORDER BY name
        """,
        list(needed),
        list(needed.values()),
    )
    return [row["name"] for row in rows]


def can_index(session: Session) -> bool:
    """Return whether this role may add to the index, through the extension or by itself."""
    (row,) = session.execute(
        "SELECT has_function_privilege(to_regproc('blobsql.write_as_owner'), 'EXECUTE') AS may"
    )
    return not lacking(session, _PACKING) if row["may"] is None else bool(row["may"])


def row_security(session: Session) -> Row:
    """Say if it is `enabled`, `forced` and `active`, with how many `policies`; and what is `open`.

    A table is open if it has a policy that follows the images', and that is switched off.
    """
    return session.execute(
        """
        SELECT relrowsecurity AS enabled, relforcerowsecurity AS forced,
            row_security_active(oid) AS active,
            (SELECT count(*) FROM pg_policy WHERE polrelid = image.oid) AS policies,
            ARRAY(
                SELECT DISTINCT relname::text
                FROM pg_class JOIN pg_policy ON polrelid = pg_class.oid
                WHERE relnamespace = image.relnamespace AND starts_with(polname, 'follow_')
                    AND NOT relrowsecurity
            ) AS open
        FROM pg_class image WHERE oid = 'blobsql.image'::regclass
        """
    )[0]


def unindexed(session: Session) -> Sequence[Row]:
    """Return each `collection` that has images in no pack, with their `count`."""
    return session.execute(
        """
        SELECT collection, count(*) FROM (
            SELECT collection, id FROM blobsql.images
            EXCEPT SELECT collection, image_id FROM blobsql.pending
            EXCEPT (
                SELECT collection, unnest(image_ids) FROM blobsql.pack
                EXCEPT ALL SELECT collection, unnest(stale) FROM blobsql.pack
            )
        ) absent GROUP BY 1 ORDER BY 1
        """
    )


def damaged(session: Session) -> list[str]:
    """Return the collections that have a pack whose bytes don't match its hash."""
    packs = session.execute(
        """
        SELECT id, collection, digest,
            ARRAY(
                SELECT number FROM blobsql.pack_part WHERE pack_id = id AND shard = pack.shard
                ORDER BY 1
            ) AS parts
        FROM blobsql.pack
        """
    )
    return sorted({pack["collection"] for pack in packs if not _is_sound(session, pack)})


def _is_sound(session: Session, pack: Row) -> bool:
    sql = "SELECT data FROM blobsql.pack_part WHERE pack_id = $1::bigint AND number = $2::integer"
    digest = sha256()
    for number in pack["parts"]:
        if not (rows := session.execute(sql, pack["id"], number)):
            return True  # it has just been merged into another
        digest.update(rows[0]["data"])
    return bool(digest.digest() == pack["digest"])
