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
    # Chosen on COCO's photos with even ids, and for surfaces on every other photo of MSRC.
    settings={
        # The prompt for each model's text encoder.
        "prompts": {"model": "a photo of a {}.", "detector": "{}"},
        # OWL-ViT knows only English. Its embedding of a phrase is used where its cosine with the
        # one predicted from SigLIP's is above the second of these, the prediction below the first.
        "agreement": [0.3, 0.55],
        # Whether the detector cuts a small picture into fewer patches.
        "adaptive_patches": True,
        # Whether a box is replaced by the mean of the proposals that overlap it.
        "box_voting": True,
        # The weights of the three parts of a region's embedding, each for a tiny and for a huge
        # region. SigLIP's patches are too coarse for small things, so there the others count more.
        "detector_weight": [1.8, 0.72],
        "model_weight": [0.7, 1.3],
        "scene_weight": [0.5, 0.2],
        "halfway_area": 0.01,  # at which the weights are midway
        # An embedding moves towards a softmax-weighted mean of the vocabulary's, which brings two
        # dogs closer together. The `weights` are that mean's, for a doubtful box and a sure one.
        "pull": {"weights": [0.03, 0.35], "sharpness": 30, "halfway_confidence": -1.25},
        # A surface moves only towards the words for surfaces. The weight rises from 0 between the
        # two `cosines` with their mean. With None, a surface moves as a sure box does.
        "surface_pull": {"weight": 1.0, "sharpness": 15, "cosines": [0.1, 0.3]},
        # The arguments of `boxes.explain_away`, or None to leave that step out.
        "explaining_away": {
            "most": 0.85,
            "cosines": [0.45, 0.75],
            "apart": 0.25,
            "inside": 0.2,
            "around": 0.6,
        },
        # The middle and width of score curves. The middles, at cosines of 0.45 and 0.57, give
        # phrases their best F1 and examples a precision of 0.7.
        "phrase_curve": [1.1, 0.123],
        "example_curve": [0.86, 0.173],
        # Centring subtracts what most regions have in common, which is much of what a general word
        # such as "person" means. So a phrase's curve shrinks, by the two `scales`, as its cosine
        # with the mean region rises. That direction is the `calibration`, which `prepare` sets.
        "generality": {"cosines": [0, 0.23], "scales": [1, 0.36]},
        "calibration": None,
        # The same for `scene(...)`. A cosine of 0.12 scores 0.5, and the curve is wide, so that the
        # best pictures' scores still differ.
        "scene_prompts": {"model": "{}"},
        "scene_curve": [1.76, 0.16],
        # The share of the mean picture, and of the mean phrase, that is subtracted for a scene.
        # Half tells a caption from a slightly wrong one more often than none, and ranks as well.
        "scene_centring": 0.5,
    },
)
