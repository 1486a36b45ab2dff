"""Cut a picture into the patches that a vision transformer takes."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from blobsql.errors import SetupError, UsageError
from blobsql.model.arrays import Bytes
from blobsql.pictures.picture import Picture
from blobsql.vision.models.checkpoint import Checkpoint

# The pixels across a picture and across a patch, where a model's config leaves them out.
_DEFAULT_SIZES = {"owlvit": (768, 32), "siglip": (224, 16)}


class Layout(NamedTuple):
    """A model was trained on `side` × `side` patches of `patch` pixels, and has `layers` layers."""

    side: int
    patch: int
    layers: int

    @classmethod
    def of(cls, checkpoint: Checkpoint, kind: str) -> "Layout":
        """Read the config of a model, which must be of the `kind` "owlvit" or "siglip"."""
        config = checkpoint.settings("config.json")
        if config.get("model_type") != kind:
            raise UsageError(
                f'model "{checkpoint.name}" is not of the type {kind}',
                hint='The option "model" takes a SigLIP 2 model, and "detector" an OWL-ViT.',
            )
        if not {"image_mean", "image_std"} <= set(checkpoint.settings("preprocessor_config.json")):
            raise SetupError(f'model "{checkpoint.name}" has no image_mean or no image_std')
        settings, (size, patch) = config.get("vision_config", {}), _DEFAULT_SIZES[kind]
        size, patch = settings.get("image_size", size), settings.get("patch_size", patch)
        return cls(size // patch, patch, settings.get("num_hidden_layers", 12))

    def patches(self, picture: Picture, rows: int, columns: int, method: Image.Resampling) -> Bytes:
        """Resize a picture to a grid of patches. Return a row of RGB bytes for each, row by row."""
        size = columns * self.patch, rows * self.patch
        pixels = np.asarray(Image.fromarray(picture.rgb).resize(size, method))
        grid = pixels.reshape(rows, self.patch, columns, -1)
        return grid.swapaxes(1, 2).reshape(rows * columns, -1)
