"""Run OWL-ViT (Minderer and others, 2022), in which each token proposes a box with an embedding."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
from PIL import Image

from blobsql.model.arrays import Floats, Ints
from blobsql.pictures.picture import Picture
from blobsql.vision.models import runtime
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.graph_cache import Spec
from blobsql.vision.models.objects.boxes import Proposals
from blobsql.vision.models.objects.patches import Layout

WIDEST = 2  # a picture of more extreme proportions is squeezed to these
# A picture whose longer side is under SMALL pixels may get fewer patches: the rows and columns
# shrink in proportion to that side over FULL, down to the share FEWEST.
SMALL, FULL, FEWEST = 400, 480, 0.7


class TokenMerging(NamedTuple):
    """How tokens that will propose no box are merged, so that later layers have less to do.

    `schedule` maps sixths of the layers to the share of the patches that is kept after them.
    `probes` is (layers, 3, width): the mean and deviation of each layer's normalised tokens, and
    the weights of the linear probe that ranks them.
    """

    schedule: Mapping[int, float]
    probes: Floats


class DetectorTokens(NamedTuple):
    """The backbone's output for a picture that was cut into a `grid` of (rows, columns) patches.

    `patches`, (n, width), are the final tokens of the patches that were `kept`, which are numbered
    row by row. `class_token`, (1, width), stands for the whole picture. `early` is (rows, columns,
    width): every patch's standardised token after a sixth of the layers. A detector that is
    being fitted gives `layer_inputs` in place of that.
    """

    grid: tuple[int, int]
    kept: Ints
    patches: Floats
    class_token: Floats
    early: Floats
    layer_inputs: "Floats | None"


class Detector:
    """An OWL-ViT checkpoint. Its graphs are loaded at their first use.

    With `statistics`, as `Transformer` takes them, it runs in 8 bits. Without `merging` it keeps
    every token, and serves to fit the statistics and the probes.
    """

    def __init__(
        self, checkpoint: Checkpoint, statistics: "Floats | None", merging: TokenMerging | None
    ) -> None:
        self._layout = Layout.of(checkpoint, "owlvit")
        layers, (schedule, probes) = self._layout.layers, merging or ({}, None)
        self._shares = {sixths * layers // 6: share for sixths, share in schedule.items()}
        self.graphs = (
            Spec("owlvit_backbone", checkpoint, (statistics, probes, [*self._shares], layers // 6)),
            Spec("owlvit_head", checkpoint),
        )

    @cached_property
    def _sessions(self) -> list[runtime.LoadedGraph]:
        return [runtime.load(graph) for graph in self.graphs]

    def grid(self, picture: Picture, adaptive: bool = False) -> tuple[int, int]:
        """Return the rows and columns of patches, in about the picture's proportions.

        If `adaptive`, a small picture gets fewer, since it has less detail.
        """
        height, width = picture.rgb.shape[:2]
        side: float = self._layout.side
        if adaptive and max(height, width) < SMALL:
            side *= max(height / FULL, width / FULL, FEWEST)
        rows = round(side * min(max(height / width, 1 / WIDEST), WIDEST) ** 0.5)
        return rows, round(side**2 / rows)

    def encode(self, picture: Picture, adaptive: bool = False) -> DetectorTokens:
        """Run the backbone on a picture, cut as `grid` says."""
        grid = self.grid(picture, adaptive)
        patches = self._layout.patches(picture, *grid, Image.Resampling.BICUBIC)
        inputs, kept = {"grid": np.array(grid, np.int64)}, len(patches)
        for layer, share in self._shares.items():
            # A share is of the full grid. A small picture that kept fewer would lose surfaces.
            kept = min(round(share * prod(self.grid(picture))), kept - 1)
            inputs[f"keep_{layer}"] = np.array([kept], np.int64)
        outputs = self._sessions[0](patches=patches, **inputs)
        early = outputs.get("early_tokens", np.empty(0)).reshape(*grid, -1)
        final = outputs["kept"], outputs["tokens"], outputs["class_token"]
        return DetectorTokens(grid, *final, early, outputs.get("layer_inputs"))

    def propose(self, tokens: DetectorTokens, words: Sequence[Floats]) -> Proposals:
        """Return each token's box and embedding, with its best logit in each of two vocabularies.

        `words` are the unit text embeddings of things, and those of surfaces. OWL-ViT multiplies
        every token by the picture's class token, so each box's embedding has a share of the whole
        picture. To leave that out, pass `tokens._replace(class_token=...)` with a mean one.
        """
        outputs = self._sessions[1](tokens=tokens.patches, class_token=tokens.class_token)
        embeddings = outputs["embeddings"]
        cosines = np.stack([(embeddings @ x.T).max(axis=1) for x in words], axis=1)
        logits = (cosines + outputs["shifts"]) * outputs["scales"]
        return Proposals(_boxes(outputs["box_logits"], tokens), embeddings, *logits.T)


def _boxes(logits: Floats, tokens: DetectorTokens) -> Floats:
    """Decode boxes, which are predicted relative to their patch's lower right corner and size."""
    rows, columns = tokens.grid
    row, column = np.divmod(tokens.kept, columns)
    ones = np.ones_like(row)
    prior = np.stack([column + 1, row + 1, ones, ones], axis=1) / ([columns, rows] * 2)
    logits = logits + np.log(prior + 1e-4) - np.log1p(1e-4 - prior)
    centres, sizes = np.split(0.5 + 0.5 * np.tanh(logits / 2), 2, axis=1)  # the sigmoid
    return np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1).astype(np.float32)
