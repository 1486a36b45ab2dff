"""Read the schema's format version, and look up and create collections."""

from functools import lru_cache
from typing import NamedTuple

from blobsql.errors import SetupError, UsageError
from blobsql.model.recipe import SCOPES, Recipe
from blobsql.store import citus, following
from blobsql.store.session import Session
from blobsql.text import quoted

FORMAT = 3
DEFAULT = "default"
_LONGEST_NAME = 100


class Snapshot(NamedTuple):
    """A collection as the current statement and role see it."""

    name: str
    recipe: Recipe
    restricted: bool  # whether row-level security may hide some of its images from the role
    distributed: bool = False  # whether the database is a Citus cluster


def version(session: Session) -> int:
    """Return the schema's format version, or 0 before `init`."""
    if not session.execute("SELECT to_regclass('blobsql.format') IS NOT NULL AS ready")[0]["ready"]:
        return 0
    found: int = session.execute("SELECT version FROM blobsql.format")[0]["version"]
    if found > FORMAT:
        raise SetupError(
            f"this database has blobsql format {found}, and this program knows only {FORMAT}",
            # A backend keeps the code that it first imported.
            hint="Upgrade the blobsql package. If that is done, reconnect.",
        )
    return found


def check_version(session: Session) -> None:
    """Raise SetupError if the database is not set up, or has another format."""
    if (found := version(session)) < FORMAT:
        if not found and citus.is_distributed(session):
            raise SetupError(
                "this function was called on a Citus worker, and runs only on the coordinator",
                hint="Select its arguments in a subquery that ends with OFFSET 0.",
            )
        problem = f"has the older format {found}" if found else "is not set up for blobsql"
        raise SetupError(f"this database {problem}", hint='Run "blobsql init".')


def check_name(name: str) -> str:
    """Return a collection's name unchanged, or raise UsageError if it is not valid."""
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable() or "\\" in name:
        raise UsageError(
            f"{quoted(name)} can't name a collection",
            hint=f"Use 1 to {_LONGEST_NAME} printable characters, and no backslash.",
        )
    return name


def find(session: Session, name: str) -> Snapshot:
    """Return a collection, or raise UsageError if it is unknown.

    Its recipe comes without the large `frozen` arrays, which only describing a picture needs.
    """
    rows = session.execute(
        """
        SELECT recipe::text, blobsql.is_restricted($1::text) AS restricted,
            to_regclass('blobsql.shard') IS NOT NULL AS distributed
        FROM blobsql.named_collection($1::text)
        """,
        check_name(name),
    )
    if not rows and following.awaits_first_worker(session, name):
        raise UsageError(
            f"collection {quoted(name)} follows a table, and no worker has run yet",
            hint='Start "blobsql worker".',
        )
    if not rows:
        raise unknown(name)
    (row,) = rows
    recipe = parsed_recipe(row["recipe"])
    return Snapshot(name, recipe, row["restricted"], row["distributed"])


def require(session: Session, name: str) -> None:
    """Raise UsageError if a collection is unknown. Unlike `find`, this doesn't parse its recipe."""
    if not session.execute("SELECT true FROM blobsql.named_collection($1::text)", name):
        raise unknown(name)


def unknown(name: str) -> UsageError:
    """Return the error for a collection that doesn't exist, or is hidden."""
    return UsageError(
        f"unknown collection {quoted(name)}",
        hint='Ingest images into it, or name another: "blobsql collections" lists them.',
    )


def stored_recipe(session: Session, name: str, frozen: bool = True) -> Recipe | None:
    """Return a collection's recipe, with its `frozen` arrays if asked; None if it is unknown."""
    rows = session.execute(
        """
        SELECT recipe::text, CASE WHEN $2::boolean THEN frozen ELSE '' END AS frozen
        FROM blobsql.named_collection($1::text)
        """,
        check_name(name),
        frozen,
    )
    try:
        return Recipe.from_json(rows[0]["recipe"], rows[0]["frozen"]) if rows else None
    except TypeError:
        raise _malformed() from None


def full_recipe(session: Session, name: str) -> Recipe:
    """Return a collection's recipe with its `frozen` arrays. Raise UsageError if it is unknown."""
    if (recipe := stored_recipe(session, name)) is None:
        raise unknown(name)
    return recipe


def create(session: Session, name: str, recipe: Recipe, words: bytes | None = None) -> None:
    """Create a collection, unless it exists. `words` is the digest of its stored text model."""
    session.execute(
        """
        INSERT INTO blobsql.collection (name, recipe, frozen, words)
        VALUES ($1::text, $2::text::json, $3::bytea, $4::bytea) ON CONFLICT DO NOTHING
        """,
        check_name(name),
        recipe.to_json(),
        recipe.frozen,
        words,
    )


def set_recipe(session: Session, name: str, recipe: Recipe) -> None:
    """Give a collection another version of its recipe, with the same frozen arrays."""
    sql = "UPDATE blobsql.collection SET recipe = $2::text::json WHERE name = $1::text"
    session.execute(sql, name, recipe.to_json())


@lru_cache(maxsize=64)
def parsed_recipe(text: str) -> Recipe:
    """Parse a stored recipe and check it, since a writer can store any JSON there."""
    from blobsql.vision import features, recipes

    try:
        recipe = Recipe.from_json(text)
        for scope in SCOPES:
            for name, weight in recipe.weights_of(scope).items():
                features.find(name, scope)
                float(weight)
        for name in recipes.find(recipe.name).settings:
            recipe.settings[name]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise _malformed() from None
    return recipe


def _malformed() -> SetupError:
    return SetupError(
        "the collection's recipe is malformed, or that of a newer blobsql",
        hint="Upgrade the blobsql package, or drop the collection.",
    )
