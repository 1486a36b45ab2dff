"""Run both models of the `objects` recipe on a picture, and cache their outputs with it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from blobsql.model.arrays import Floats
from blobsql.model.recipe import Recipe
from blobsql.pictures.picture import Picture
from blobsql.vision.models import devices, graph_cache, runtime
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.objects.boxes import Proposals
from blobsql.vision.models.objects.joint_space import JointProjection
from blobsql.vision.models.objects.owlvit import Detector, DetectorTokens, TokenMerging
from blobsql.vision.models.objects.siglip import ImageEncoder, ImageFeatures

# The share of the detector's patches that is kept after so many sixths of its layers.
USUAL, QUICK = {2: 0.75, 3: 0.55, 4: 0.35}, {1: 0.68, 2: 0.44, 3: 0.3, 4: 0.19}
WORKER_MEMORY = 600_000_000  # bytes, with a 12-megapixel photo


class Models(NamedTuple):
    detector: Detector
    encoder: ImageEncoder


@dataclass(frozen=True, eq=False)
class ModelOutputs:
    """OWL-ViT's `tokens` and the `proposals` made from them, and SigLIP's `features`."""

    models: Models
    tokens: DetectorTokens
    proposals: Proposals
    features: ImageFeatures

    def pooled(self, coverage: Floats) -> Floats:
        """Return SigLIP's embeddings of regions, given their coverage of its grid."""
        return self.models.encoder.embed_regions(self.features.values, coverage)


def run_models(picture: Picture, recipe: Recipe) -> ModelOutputs:
    """Return the outputs of a prepared recipe's models, running them once for each picture."""
    adaptive = recipe.settings["adaptive_patches"]
    layer = ModelOutputs, recipe.signature, bool(recipe.parameters.get("quick")), adaptive
    if layer not in picture.layers:
        models, projection = models_of(recipe), JointProjection.from_bytes(recipe.frozen)
        tokens = models.detector.encode(picture, adaptive)
        proposals = models.detector.propose(tokens, (projection.things, projection.surfaces))
        features = models.encoder.encode(picture)
        picture.layers[layer] = ModelOutputs(models, tokens, proposals, features)
    found: ModelOutputs = picture.layers[layer]
    return found


def requirements(recipe: Recipe) -> devices.Requirements:
    """Build a prepared recipe's graphs for the device, unless they are cached."""
    for model in models_of(recipe):
        for graph in model.graphs:
            with graph_cache.built(graph):
                pass
    return devices.Requirements(
        WORKER_MEMORY, "cpu" if runtime.provider() == runtime.CPU else "gpu"
    )


def models_of(recipe: Recipe) -> Models:
    """Return a prepared recipe's models, after checking that their files are the pinned ones."""
    detector, encoder = (Checkpoint.pinned(recipe.model, role) for role in ("detector", "model"))
    projection, quick = JointProjection.from_bytes(recipe.frozen), recipe.parameters.get("quick")
    return _models(detector, encoder, projection, bool(quick), runtime.provider())


@lru_cache(maxsize=2)
def _models(
    detector: Checkpoint,
    encoder: Checkpoint,
    projection: JointProjection,
    quick: bool,
    provider: str,
) -> Models:
    in_bytes = provider == runtime.CPU  # A GPU is faster in float32.
    merging = TokenMerging(QUICK if quick else USUAL, projection.probes)
    return Models(
        Detector(detector, projection.detector_inputs if in_bytes else None, merging),
        ImageEncoder(encoder, projection.model_inputs if in_bytes else None),
    )
