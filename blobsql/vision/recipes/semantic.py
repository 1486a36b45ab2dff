"""Regions found and described by a vision transformer, with the classic features beside them."""

from blobsql.model.recipe import Recipe

RECIPE = Recipe(
    name="semantic",
    version=1,
    side=288,
    segmenter="semantic",
    parameters={"threshold": 1.5, "join": 0.84},
    weights={
        "names": 0,
        "semantic": 1,
        "color": 0,
        "texture": 0,
        "background": 0,
        "position": 0,
        "shape": 0,
    },
    image_weights={"semantic": 1, "color": 0, "texture": 0},
    cutoff=0.5,
    model={"model": "facebook/dinov2-small", "revision": ""},
)
