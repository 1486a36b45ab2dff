"""The first paper's recipe: EM over colour, texture and position."""

from blobsql.model.recipe import Recipe

RECIPE = Recipe(
    name="blobworld",
    version=1,
    side=192,
    segmenter="blobworld",
    parameters={"max_groups": 5, "restarts": 4, "join": 1.0},
    weights={"names": 0, "color": 1, "texture": 0.5, "background": 0, "position": 0, "shape": 0},
    image_weights={"color": 1, "texture": 0.5},
    cutoff=0.865,  # from fitting/cutoff.py
)
