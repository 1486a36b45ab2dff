"""Choose a collection's recipe, create it, and drop it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from blobsql.errors import SetupError, UsageError
from blobsql.model.recipe import Recipe
from blobsql.store import catalog, inventory, locks
from blobsql.store.session import Writer
from blobsql.text import quoted
from blobsql.vision import recipes

_ANOTHER = 'Ingest into a new collection, with "--collection NAME", or drop this one first.'


def create(session: Writer, name: str, recipe: str | None, options: Mapping[str, Any]) -> None:
    """Create an empty collection, unless there is one that suits the recipe and options."""
    catalog.check_version(session)
    stored = catalog.stored_recipe(session, name)
    wanted = chosen(name, stored, recipe, options)
    if stored is None:
        wanted = prepared(wanted)
        locks.in_transaction(session, lambda: enter(session, name, wanted))


def chosen(
    name: str, stored: Recipe | None, recipe: str | None, options: Mapping[str, Any]
) -> Recipe:
    """Return the recipe to segment with: a new one, or the `stored` one if it suits."""
    if stored is None:
        return recipes.find(recipe or recipes.DEFAULT).with_options(options)
    name = quoted(name)
    if stored.version > recipes.find(stored.name).version:
        raise SetupError(
            f"collection {name} has version {stored.version} of its recipe",
            hint="Upgrade the blobsql package.",
        )
    if recipe not in (None, stored.name):
        problem = f"collection {name} uses the recipe {stored.name}, not {quoted(recipe)}"
        raise UsageError(problem, hint=_ANOTHER)
    wanted = stored.with_options(options)
    if wanted.signature != stored.signature:
        # The stored model may go by another name, such as a relative path.
        asked = recipes.find(stored.name).with_options(options)
        if prepared(asked).signature != stored.signature:
            raise UsageError(f"collection {name} has another model", hint=_ANOTHER)
    return replace(wanted, model=stored.model)


def prepared(recipe: Recipe) -> Recipe:
    from blobsql.vision import segmenters

    return segmenters.prepare(recipe)


def hold(session: Writer, name: str) -> Recipe | None:
    """Keep a collection from being dropped in this transaction, and return its recipe if any."""
    locks.lock_collection(session, name)
    return catalog.stored_recipe(session, name, frozen=False)


def enter(session: Writer, name: str, recipe: Recipe) -> None:
    """Make sure of a collection with a prepared recipe, until the caller's transaction ends."""
    if (stored := hold(session, name)) is None:
        from blobsql.store import phrases

        catalog.create(session, name, recipe, phrases.install(session, recipe))
        stored = catalog.stored_recipe(session, name, frozen=False)
    if stored is None:
        raise catalog.unknown(name)
    if stored.signature != recipe.signature:
        problem = f"another writer has just given {quoted(name)} another recipe"
        raise UsageError(problem, hint=_ANOTHER)


def drop(session: Writer, name: str) -> None:
    """Remove a collection with all that it holds. Under a policy, only its visible images go."""

    def work() -> None:
        locks.lock_collection(session, catalog.check_name(name), exclusive=True)
        catalog.require(session, name)
        inventory.drop(session, name)

    locks.in_transaction(session, work)
