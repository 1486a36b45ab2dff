"""SigLIP 2 (Tschannen and others, 2025), whose pooling head can be pointed at any region."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from blobsql.model.arrays import Floats
from blobsql.pictures.picture import Picture
from blobsql.vision.models.objects.encoder import Affine, Encoder


class ImageFeatures(NamedTuple):
    """The unit embedding of the `image`, and the head's `values`, (side, side, width).

    The head attends most to a few patches of plain background, in which the model has summed up the
    picture. `locality`, (side, side), is low for those.
    """

    image: Floats
    values: Floats
    locality: Floats


@torch.inference_mode()
def encode(encoder: Encoder, picture: Picture) -> ImageFeatures:
    """Run the model on a picture."""
    state = encoder.embed(picture, encoder.side, encoder.side)
    for layer in range(len(encoder.layers)):
        encoder.advance(state, layer)
    state = encoder.norm("post_layernorm", state)
    packed = (encoder.weights[f"head.attention.in_proj_{x}"].chunk(3) for x in ("weight", "bias"))
    to_query, to_keys, to_values = map(Affine, *packed)
    values = to_values(state)
    parts = to_query(encoder.weights["head.probe"][0]), to_keys(state), values
    query, keys, split = (x.view(len(x), encoder.heads, -1).transpose(0, 1) for x in parts)
    attention = (query @ keys.mT / keys.shape[-1] ** 0.5).softmax(dim=-1)
    locality = 1 / (0.3 + len(state) * attention.mean(dim=0))
    return ImageFeatures(
        _finished(encoder, (attention @ split).view(1, -1))[0],
        encoder.result(values.view(encoder.side, encoder.side, -1)),
        encoder.result(locality.view(encoder.side, encoder.side)),
    )


@torch.inference_mode()
def pooled(encoder: Encoder, values: Floats, coverage: Floats) -> Floats:
    """Return the unit embedding of each region, given its `coverage` of the grid of values.

    A patch that is partly outside shows other things too, so it counts by the square of its share.
    """
    weights = coverage.reshape(len(coverage), -1).astype(float) ** 2 + 1e-30
    shares = (weights / weights.sum(axis=1, keepdims=True)).astype(values.dtype)
    means = shares @ values.reshape(-1, values.shape[-1])
    return _finished(encoder, torch.from_numpy(means).to(encoder.device))


def _finished(encoder: Encoder, attended: Tensor) -> Floats:
    state = encoder.dense("head.attention.out_proj", attended)
    hidden = functional.gelu(encoder.dense("head.mlp.fc1", encoder.norm("head.layernorm", state)))
    return encoder.result(functional.normalize(state + encoder.dense("head.mlp.fc2", hidden)))
