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
from blobsql.vision.models.objects.joint_space import JointFrame
from blobsql.vision.models.objects.owlvit import Thinning, propose

# The share of the detector's tokens that go on, after so many sixths of its layers.
USUAL, QUICK = {2: 0.75, 3: 0.55, 4: 0.35}, {1: 0.68, 2: 0.44, 3: 0.3, 4: 0.19}


@dataclass(frozen=True, eq=False)
class Sight:
    """The detector's `proposals`, and the `model` with its `look` at the picture.

    `materials` is a grid of the detector's early tokens, which tell one surface from another.
    """

    proposals: Proposals
    materials: Floats
    model: Encoder
    look: siglip.Look

    def pooled(self, coverage: Floats) -> Floats:
        """Return the model's embeddings of regions, given their coverage of its grid."""
        return siglip.pooled(self.model, self.look.values, coverage)


def sight(picture: Picture, recipe: Recipe) -> Sight:
    """Run the models of a prepared recipe on a picture, unless they have seen it."""
    quick = bool(recipe.parameters.get("quick"))
    layer = Sight, recipe.signature, quick
    if layer not in picture.layers:
        checkpoints = (Checkpoint.pinned(recipe.model, role) for role in ("detector", "model"))
        detector, model = _load(*checkpoints, frame := JointFrame.from_bytes(recipe.frozen))
        sixth = len(detector.layers) / 6
        shares = {int(n * sixth): share for n, share in (QUICK if quick else USUAL).items()}
        words = frame.things, frame.surfaces
        proposals, grids = propose(detector, picture, words, Thinning(shares, frame.probes))
        mean, deviation, _ = frame.probes[int(sixth)]
        materials = (grids[int(sixth)] - mean) / deviation
        picture.layers[layer] = Sight(proposals, materials, model, siglip.look(model, picture))
    found: Sight = picture.layers[layer]
    return found


@lru_cache(maxsize=2)
def _load(detector: Checkpoint, model: Checkpoint, frame: JointFrame) -> tuple[Encoder, Encoder]:
    return (
        Encoder(detector, "owlvit", frame.detector_inputs),
        Encoder(model, "siglip", frame.model_inputs),
    )
