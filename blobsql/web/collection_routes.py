"""API routes that describe collections and the language, and find images by name."""

from functools import cache
from typing import Any

from fastapi import APIRouter

from blobsql.drawing import palette
from blobsql.language.relations import RELATIONS
from blobsql.store import browsing, catalog
from blobsql.vision import features, recipes
from blobsql.web.pool import Pool

router = APIRouter()
_COLORS = 10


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
        "any_color": any(map(_sketches_any_color, weights)),
        "words": any(features.find(name).words for name in weights),
    }


@cache
def _sketches_any_color(name: str) -> bool:
    """Return whether a feature can sketch a color that is given in hex, not by its name."""
    feature = features.find(name)
    sketch = feature.sketch if "color" in feature.attributes else None
    return sketch is not None and sketch(color="#808080") is not None
