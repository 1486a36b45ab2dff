"""Choose a collection's recipe, create it, and drop it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from blobsql.errors import SetupError, UsageError
from blobsql.model.recipe import Recipe
from blobsql.store import catalog, following, inventory, locks
from blobsql.store.session import Writer
from blobsql.text import quoted
from blobsql.vision import recipes

_USE_ANOTHER_COLLECTION = (
    'Ingest into a new collection, with "--collection NAME", or drop this one first.'
)


def create(session: Writer, name: str, recipe: str | None, options: Mapping[str, Any]) -> None:
    """Create an empty collection, unless it exists. Raise UsageError if its recipe differs."""
    catalog.check_version(session)
    stored = catalog.stored_recipe(session, name)
    wanted = resolve_recipe(name, stored, recipe, options)
    if stored is None:
        wanted = prepare_recipe(wanted)
        locks.in_transaction(session, lambda: lock_or_create(session, name, wanted))


def resolve_recipe(
    name: str, stored: Recipe | None, recipe: str | None, options: Mapping[str, Any]
) -> Recipe:
    """Return the recipe for an ingest into collection `name`, with `options` applied.

    `stored` is the collection's recipe, or None if it is new. Raise UsageError if the `recipe` or
    the model that was asked for is not the stored one.
    """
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
        raise UsageError(problem, hint=_USE_ANOTHER_COLLECTION)
    wanted = stored.with_options(options)
    if wanted.signature != stored.signature:
        from blobsql.vision.models.checkpoint import names_the_same

        if not names_the_same(wanted.model, stored.model):
            raise UsageError(f"collection {name} has another model", hint=_USE_ANOTHER_COLLECTION)
    return replace(wanted, model=stored.model)


def prepare_recipe(recipe: Recipe) -> Recipe:
    """Return a recipe with its options checked and its models pinned, which may fetch them."""
    from blobsql.vision import segmenters

    return segmenters.prepare(recipe)


def lock_and_read_recipe(session: Writer, name: str) -> Recipe | None:
    """Lock a collection against being dropped, and return its recipe, or None if it is absent."""
    locks.lock_collection(session, name)
    return catalog.stored_recipe(session, name, frozen=False)


def lock_or_create(session: Writer, name: str, recipe: Recipe) -> Recipe:
    """Lock a collection until the caller's transaction ends, creating it if it is absent.

    `recipe` must be prepared. Return it or, after a refresh, the collection's version of it. Raise
    UsageError if the collection has another recipe.
    """
    if (stored := lock_and_read_recipe(session, name)) is None:
        from blobsql.store import text_models

        catalog.create(session, name, recipe, text_models.install(session, recipe))
        stored = catalog.stored_recipe(session, name, frozen=False)
    if stored is None:
        raise catalog.unknown(name)
    if stored.signature != recipe.signature:
        problem = f"another writer has just given {quoted(name)} another recipe"
        raise UsageError(problem, hint=_USE_ANOTHER_COLLECTION)
    if stored.version == recipe.version:
        return recipe
    return resolve_recipe(name, replace(stored, frozen=recipe.frozen), None, recipe.parameters)


def drop(session: Writer, name: str) -> None:
    """Remove a collection with all that it holds. Under a policy, only its visible images go."""

    def work() -> None:
        locks.lock_collection(session, catalog.check_name(name), exclusive=True)
        catalog.require(session, name)
        following.refuse_if_followed(session, name)
        inventory.drop(session, name)

    locks.in_transaction(session, work)
