"""The things in a photo and the surfaces round them, to be found by words or by example."""

from blobsql.model.recipe import Recipe

RECIPE = Recipe(
    name="objects",
    version=2,
    side=896,
    segmenter="objects",
    parameters={"boxes": 64, "surfaces": 8, "quick": False},
    weights={"names": 0, "objects": 1, "position": 0},
    image_weights={"objects": 1, "scene": 0},
    cutoff=0.5,
    model={
        "model": "google/siglip2-base-patch16-224",
        "revision": "",
        "detector": "google/owlvit-base-patch32",
        "detector_revision": "",
    },
)
