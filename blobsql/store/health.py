"""Facts about a database's privileges and policies, for `blobsql doctor`."""

from collections.abc import Mapping

from blobsql.store.session import Row, Session

# The privilege that searching, ingesting and indexing need on each table and view.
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
    """Return the tables and views in `needed` on which this role lacks the privilege it gives."""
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


def shares_images(session: Session) -> bool:
    """Return whether an image still has several sources, though a per-image policy exists."""
    sql = "SELECT true FROM blobsql.image WHERE shared AND blobsql.has_per_image_policy() LIMIT 1"
    return bool(session.execute(sql))


def names_without_owner(session: Session) -> list[str]:
    """Return the unshared names that a per-image policy hides, since nothing says whose they are.

    They have no `owner`, and either have no image or lost one before format 3.
    """
    sql = """
        SELECT DISTINCT name FROM blobsql.example
        WHERE blobsql.has_per_image_policy() AND owner IS NULL AND NOT shared AND (
            image_id IS NULL
            OR EXISTS (SELECT FROM jsonb_each(removed_images) WHERE NOT value ? 'hash')
        )
        ORDER BY name
    """
    if lacking(session, {"example": "SELECT"}):
        return []
    return [row["name"] for row in session.execute(sql)]


def row_security(session: Session) -> Row:
    """Return the state of row-level security on the table `image`.

    The row says whether a user has `enabled` or `forced` it, and if it is `active` for this role.
    It counts the user's `policies`.
    `open` lists blobsql's other tables on which it has been switched off.
    """
    return session.execute(
        """
        SELECT blobsql.has_user_policies() AS enabled, relforcerowsecurity AS forced,
            blobsql.user_policies_apply() AS active,
            (
                SELECT count(*) FROM pg_policy
                WHERE polrelid = image.oid AND NOT starts_with(polname, 'follow_')
            ) AS policies,
            ARRAY(
                SELECT DISTINCT relname::text
                FROM pg_class JOIN pg_policy ON polrelid = pg_class.oid
                WHERE relnamespace = image.relnamespace AND starts_with(polname, 'follow_')
                    AND NOT relrowsecurity AND pg_class.oid <> image.oid
            ) AS open
        FROM pg_class image WHERE oid = 'blobsql.image'::regclass
        """
    )[0]
