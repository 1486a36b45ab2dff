"""The second paper's recipe: merged blocks, described by colour names and their correlogram."""

from blobsql.model.recipe import Recipe

RECIPE = Recipe(
    name="obir",
    version=1,
    side=384,
    segmenter="merging",
    parameters={"threshold": 0.72, "importance": "sqrt"},
    weights={
        "categories": 1,
        "correlogram": 1,
        "color": 0,
        "background": 0,
        "position": 0,
        "shape": 0,
    },
    image_weights={"categories": 1, "correlogram": 1},
    cutoff=0.43,
)
