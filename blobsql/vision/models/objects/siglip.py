"""Run SigLIP 2 (Tschannen and others, 2025), and pool its head over the picture or any region."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from blobsql.model.arrays import Floats
from blobsql.pictures.picture import Picture
from blobsql.vision.models import runtime
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.graph_cache import Spec
from blobsql.vision.models.objects.patches import Layout


class ImageFeatures(NamedTuple):
    """SigLIP's own unit embedding of the whole `image`, and its pooling head's `values`.

    `values` is (side, side, width). The head attends most to a few patches of plain background, in
    which the model has stored a summary of the picture. `locality`, (side, side), is low for those.
    Only an encoder that is being fitted gives `layer_inputs`.
    """

    image: Floats
    values: Floats
    locality: Floats
    layer_inputs: "Floats | None"


class ImageEncoder:
    """The picture side of a SigLIP 2 checkpoint. Its graphs are loaded at their first use.

    With `statistics`, as `Transformer` takes them, it runs in 8 bits.
    """

    def __init__(
        self, checkpoint: Checkpoint, statistics: "Floats | None", for_fitting: bool = False
    ) -> None:
        self._layout = Layout.of(checkpoint, "siglip")
        self.graphs = (
            Spec("siglip_backbone", checkpoint, (statistics, for_fitting)),
            Spec("siglip_head", checkpoint, (statistics is not None,)),
        )

    @cached_property
    def _sessions(self) -> list[runtime.LoadedGraph]:
        return [runtime.load(graph) for graph in self.graphs]

    def encode(self, picture: Picture) -> ImageFeatures:
        """Run the model on a picture."""
        side = self._layout.side
        patches = self._layout.patches(picture, side, side, Image.Resampling.BILINEAR)
        outputs = self._sessions[0](patches=patches)
        values, attention = outputs["values"], outputs["attention"]
        pooled = np.einsum("ph,phv->hv", attention, values.reshape(*attention.shape, -1))
        locality = 1 / (0.3 + len(values) * attention.mean(axis=1))
        return ImageFeatures(
            self._embed(pooled.reshape(1, -1))[0],
            values.reshape(side, side, -1),
            locality.reshape(side, side),
            outputs.get("layer_inputs"),
        )

    def embed_regions(self, values: Floats, coverage: Floats) -> Floats:
        """Return the unit embedding of each region, given its `coverage` of the grid of `values`.

        A patch that is partly outside shows other things too, so it counts by its share squared.
        """
        weights = coverage.reshape(len(coverage), -1).astype(float) ** 2 + 1e-30
        shares = (weights / weights.sum(axis=1, keepdims=True)).astype(values.dtype)
        return self._embed(shares @ values.reshape(-1, values.shape[-1]))

    def _embed(self, pooled: Floats) -> Floats:
        return self._sessions[1](pooled=pooled)["embeddings"]
