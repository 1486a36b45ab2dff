"""API routes that describe collections: their features, names, labels and suggested words."""

from typing import Any

from fastapi import APIRouter

from blobsql.drawing import palette
from blobsql.language.relations import RELATIONS
from blobsql.store import browsing, catalog
from blobsql.vision import features, recipes
from blobsql.web import suggestions
from blobsql.web.pool import Pool

router = APIRouter()
_COLORS = 10
_MOST_LABELS = 1000


@router.get("/collections")
def collections(pool: Pool) -> list[dict[str, Any]]:
    """List the collections, each with its features' default weights and its sketch attributes."""
    with pool.borrow() as db:
        return [_collection_json(row) for row in db.collections()]


@router.get("/language")
async def language() -> dict[str, list[str]]:
    """List the relations, and the colors that blobsql draws terms in."""
    colors = [f"#{bytes(palette.color(place)).hex()}" for place in range(_COLORS)]
    return {"relations": list(RELATIONS), "colors": colors}


@router.get("/vocabulary")
def vocabulary(pool: Pool, collection: str = catalog.DEFAULT) -> dict[str, Any]:
    """List a collection's saved names, its labels, and words for what it shows."""
    with pool.borrow() as db:
        if (recipe := catalog.stored_recipe(db.session, collection)) is None:
            raise catalog.unknown(collection)
        return {
            "names": browsing.names(db.session, collection, recipe.signature),
            "labels": browsing.labels(db.session, collection, _MOST_LABELS),
            "words": suggestions.words(db, collection),
        }


@router.get("/find")
def find(pool: Pool, text: str, collection: str = catalog.DEFAULT) -> list[int]:
    """Return the ids of the images whose name, folder or metadata has every word of a text."""
    with pool.borrow() as db:
        return browsing.images(db.session, catalog.find(db.session, collection).name, text)


def _collection_json(row: dict[str, Any]) -> dict[str, Any]:
    recipe = recipes.find(row["recipe"])
    weights = dict(recipe.weights) | row["weights"]  # the stored values, in the recipe's order
    return {name: row[name] for name in ("name", "recipe", "images", "cutoff")} | {
        "weights": weights,
        "image_weights": recipe.image_weights,
        "attributes": features.owners(weights),
        "words": any(features.find(name).words for name in weights),
    }
