"""What the two models see in a picture, computed once."""

from dataclasses import dataclass
from functools import lru_cache

from blobsql.model.arrays import Floats
from blobsql.model.recipe import Recipe
from blobsql.pictures.picture import Picture
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.objects import siglip
from blobsql.vision.models.objects.boxes import Proposals
from blobsql.vision.models.objects.encoder import Encoder
from blobsql.vision.models.objects.joint_space import JointProjection
from blobsql.vision.models.objects.owlvit import TokenMerging, propose

# The share of the detector's tokens that go on, after so many sixths of its layers.
USUAL, QUICK = {2: 0.75, 3: 0.55, 4: 0.35}, {1: 0.68, 2: 0.44, 3: 0.3, 4: 0.19}


@dataclass(frozen=True, eq=False)
class ModelOutputs:
    """The detector's `proposals`, and the `model` with its `look` at the picture.

    `early_tokens` is a grid of the detector's early tokens, which tell one surface from another.
    """

    proposals: Proposals
    early_tokens: Floats
    model: Encoder
    features: siglip.ImageFeatures

    def pooled(self, coverage: Floats) -> Floats:
        """Return the model's embeddings of regions, given their coverage of its grid."""
        return siglip.pooled(self.model, self.features.values, coverage)


def run_models(picture: Picture, recipe: Recipe) -> ModelOutputs:
    """Run the models of a prepared recipe on a picture, unless they have seen it."""
    quick = bool(recipe.parameters.get("quick"))
    layer = ModelOutputs, recipe.signature, quick
    if layer not in picture.layers:
        checkpoints = (Checkpoint.pinned(recipe.model, role) for role in ("detector", "model"))
        detector, model = _load(
            *checkpoints, projection := JointProjection.from_bytes(recipe.frozen)
        )
        sixth = len(detector.layers) / 6
        shares = {int(n * sixth): share for n, share in (QUICK if quick else USUAL).items()}
        words = projection.things, projection.surfaces
        proposals, grids = propose(
            detector, picture, words, TokenMerging(shares, projection.probes)
        )
        mean, deviation, _ = projection.probes[int(sixth)]
        early_tokens = (grids[int(sixth)] - mean) / deviation
        picture.layers[layer] = ModelOutputs(
            proposals, early_tokens, model, siglip.encode(model, picture)
        )
    found: ModelOutputs = picture.layers[layer]
    return found


@lru_cache(maxsize=2)
def _load(
    detector: Checkpoint, model: Checkpoint, projection: JointProjection
) -> tuple[Encoder, Encoder]:
    return (
        Encoder(detector, "owlvit", projection.detector_inputs),
        Encoder(model, "siglip", projection.model_inputs),
    )
