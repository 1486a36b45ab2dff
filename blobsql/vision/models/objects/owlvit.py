"""OWL-ViT (Minderer and others, 2022): every token proposes a box, and says what is in it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from blobsql.model.arrays import Floats
from blobsql.pictures.picture import Picture
from blobsql.vision.models.objects.boxes import Proposals
from blobsql.vision.models.objects.encoder import Encoder

WIDEST = 2  # a picture of more extreme proportions is squeezed to these
SUMMARIES = 25  # the tokens that stand for all those that were thinned out
_ROUNDS = 3  # of k-means


class TokenMerging(NamedTuple):
    """Most tokens propose nothing, and a linear probe can tell which, long before the last layer.

    `shares` says how many of the tokens enter some of the layers. `probes` is (layers, 3, width):
    the mean and deviation of each layer's standard tokens, and the probe's weights.
    """

    shares: Mapping[int, float]
    probes: Floats


@torch.inference_mode()
def propose(
    encoder: Encoder, picture: Picture, words: Sequence[Floats], merging: TokenMerging | None = None
) -> tuple[Proposals, list[Floats]]:
    """Return the boxes that the tokens propose, each judged by the word that fits it best.

    `words` are the unit text embeddings of things, and those of surfaces. Also return the standard
    patch tokens as they enter each layer, (rows, columns, width), up to the first that is thinned.
    """
    height, width = picture.rgb.shape[:2]
    rows = round(encoder.side * min(max(height / width, 1 / WIDEST), WIDEST) ** 0.5)
    columns = round(encoder.side**2 / rows)
    first = encoder.weights["embeddings.class_embedding"]
    first = first + encoder.weights["embeddings.position_embedding.weight"][:1]
    state = torch.cat([first, encoder.embed(picture, rows, columns)])
    state = encoder.norm("pre_layernorm", state)
    # The state is the class token, these patches, and then any summaries.
    patches, counts, grids = torch.arange(rows * columns, device=state.device), None, []
    for layer in range(len(encoder.layers)):
        if counts is None:
            grids.append(encoder.standard(state[1:]).view(rows, columns, -1).cpu().numpy())
        if merging and layer in merging.shares:
            probe = torch.tensor(merging.probes[layer], device=state.device)
            kept = round(merging.shares[layer] * rows * columns)
            state, counts, patches = _merge_tokens(encoder, state, counts, patches, probe, kept)
        encoder.advance(state, layer, counts)

    state = encoder.norm("post_layernorm", state[: 1 + len(patches)])
    state = encoder.norm("layer_norm", state[1:] * state[0])
    embeddings = functional.normalize(encoder.dense("class_head.dense0", state))
    cosines = torch.stack([(embeddings @ state.new_tensor(x).T).amax(dim=1) for x in words], dim=1)
    scales = functional.elu(encoder.dense("class_head.logit_scale", state)) + 1
    logits = (cosines + encoder.dense("class_head.logit_shift", state)) * scales
    boxes = _boxes(encoder, state, patches, rows, columns)
    return Proposals(*map(encoder.result, (boxes, embeddings, *logits.T))), grids


def _merge_tokens(
    encoder: Encoder, state: Tensor, counts: Tensor | None, patches: Tensor, probe: Tensor, n: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Keep the n likeliest patches, and sum up the rest, which others still need as context."""
    mean, deviation, weights = probe
    counts = torch.ones_like(state[:, 0]) if counts is None else counts
    scaled = (encoder.standard(state) - mean) / deviation
    order = (scaled[1 : 1 + len(patches)] @ weights).argsort(descending=True, stable=True)
    kept = torch.cat([order.new_zeros(1), order[:n] + 1])
    rest = torch.cat([order[n:] + 1, torch.arange(1 + len(patches), len(state)).to(order)])

    directions = functional.normalize(scaled[rest])
    centres = directions[torch.linspace(0, len(rest) - 1, SUMMARIES).long()]
    for _ in range(_ROUNDS):
        members = functional.one_hot((directions @ centres.T).argmax(dim=1), SUMMARIES).T.float()
        centres = functional.normalize(members @ directions)
    members *= counts[rest]
    sizes = members.sum(dim=1) + 1e-6
    summaries = members @ state[rest] / sizes[:, None]
    return torch.cat([state[kept], summaries]), torch.cat([counts[kept], sizes]), patches[order[:n]]


def _boxes(encoder: Encoder, state: Tensor, patches: Tensor, rows: int, columns: int) -> Tensor:
    """A box is predicted as a change from the size and lower right corner of its own patch."""
    for name in ("dense0", "dense1"):
        state = functional.gelu(encoder.dense(f"box_head.{name}", state))
    ones = torch.ones_like(patches)
    own = torch.stack([patches % columns + 1, patches // columns + 1, ones, ones], dim=1)
    own = own / own.new_tensor([columns, rows] * 2)
    logits = encoder.dense("box_head.dense2", state) + (own + 1e-4).log() - (1e-4 - own).log1p()
    centres, sizes = logits.sigmoid().chunk(2, dim=1)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1).clamp(0, 1)
