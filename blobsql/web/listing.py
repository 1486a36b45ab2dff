"""What there is to search, and what a query can say about it."""

from typing import Any

from fastapi import APIRouter

from blobsql.drawing import palette
from blobsql.language.relations import RELATIONS
from blobsql.vision import features, recipes
from blobsql.web.pool import Pool

router = APIRouter()
_COLORS = 10


@router.get("/collections")
def collections(pool: Pool) -> list[dict[str, Any]]:
    """List the collections, each with its features' default weights and its sketch attributes."""
    with pool.borrow() as db:
        return [_described(row) for row in db.collections()]


@router.get("/language")
async def language() -> dict[str, list[str]]:
    """List the relations, and the colors that blobsql draws terms in."""
    colors = [f"#{bytes(palette.color(place)).hex()}" for place in range(_COLORS)]
    return {"relations": list(RELATIONS), "colors": colors}


def _described(row: dict[str, Any]) -> dict[str, Any]:
    recipe = recipes.find(row["recipe"])
    weights = dict(recipe.weights) | row["weights"]  # the stored values, in the recipe's order
    return {name: row[name] for name in ("name", "recipe", "images")} | {
        "weights": weights,
        "image_weights": recipe.image_weights,
        "attributes": features.owners(weights),
    }
