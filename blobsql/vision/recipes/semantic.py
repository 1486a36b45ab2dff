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
    settings={
        # Patches on a region's edge also show its neighbours, so each counts by this power of the
        # share of it that is covered.
        "focus": 3,
        # The arguments of `Projection.smooth`.
        "smoothing": {"near": 0.3, "pull": 2.5, "half_pull": 2.0},
        # All skies look alike, so among equal regions the one in a similar scene should rank first.
        # The scene's embedding makes up this share of the cosine, and this many of the dimensions.
        "scene_share": 0.22,
        "scene_dimensions": 64,
        # Things such as cows need a higher cosine to match than backdrops such as lawns do. These
        # are the cosine that scores 0.5 and the curve's width, each for a thing and for a backdrop.
        "middles": [0.76, 0.44],
        "widths": [0.05, 0.1],
        # A linear regression tells the two apart. These of its outputs mean a thing and a backdrop.
        # Its coefficients are the `calibration`, which `prepare` sets.
        "kind_range": [0.4, 0.75],
        "calibration": None,
    },
)
