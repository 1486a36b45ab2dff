"""No model: regions come with embeddings from a model of the user's."""

from blobsql.model.recipe import Recipe

RECIPE = Recipe(
    name="own",
    version=1,
    side=192,
    segmenter="own",
    parameters={},
    weights={"names": 0, "own": 1, "categories": 0, "position": 0, "shape": 0},
    image_weights={"own": 1, "categories": 0},
    cutoff=0.5,
    model={"dimensions": 0},
)
