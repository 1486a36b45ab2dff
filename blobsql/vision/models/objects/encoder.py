"""The layers that the picture sides of OWL-ViT and SigLIP share, run as fast as the machine allows.

Nine tenths of the work is in four matrix products for each layer. An x86 processor multiplies bytes
at twice the rate of float32 or more, so there the matrices and their inputs are rounded to bytes.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional

from blobsql.errors import SetupError, UsageError
from blobsql.model.arrays import Bytes, Floats
from blobsql.pictures.picture import Picture
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.devices import has_byte_products, placement
from blobsql.vision.pixels.kernels import kernel

Map: TypeAlias = Callable[[Tensor], Tensor]

_QUICK_GELU = 1.702  # it is silu(1.702·x) / 1.702
# Without VNNI, pairs of products are added in 16 bits, which full-range weights would overflow.
_LARGEST_WEIGHT = 100
# An activation is never far below zero, so zero can sit low among the 256 levels.
_ZERO, _ACTIVATION_ZERO = 128, 24
_PLAIN_SUMS: tuple[object, ...] = None, 1.0, 0, torch.float32, "none", [], ""  # no bias or ReLU


class Affine(NamedTuple):
    """x ↦ matrix·x + bias, in the numbers that the matrix has."""

    matrix: Tensor
    bias: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs.to(self.matrix.dtype), self.matrix, self.bias)

    def to(self, dtype: torch.dtype) -> "Map":
        return Affine(self.matrix.to(dtype), self.bias.to(dtype)).__call__


class Rounded:
    """An affine map in bytes, with one step for each row of the matrix and one for each input.

    A few channels of the input are far larger than the rest, which would round to nothing. So, if
    their `usual` mean and deviation are given, the mean moves to the bias, and the channels share
    their scale evenly with the matrix, as in SmoothQuant (Xiao and others, 2023).
    """

    def __init__(self, exact: Affine, usual: "Floats | None") -> None:
        matrix, self._bias = exact
        self._mean = np.zeros(matrix.shape[1], np.float32)
        self._gain, self._zero = self._mean + 1, _ACTIVATION_ZERO
        weights = matrix.numpy()
        if usual is not None:
            self._mean, deviation = usual
            sizes = np.sqrt(np.einsum("ij,ij->j", weights, weights) / len(weights))
            self._gain = np.sqrt((sizes + 1e-6) / (deviation + 1e-4))
            self._zero = _ZERO
            self._bias = exact(torch.tensor(self._mean))
        levels = _LARGEST_WEIGHT, 2 * _LARGEST_WEIGHT
        codes, steps = _to_bytes(weights, np.zeros_like(self._mean), 1 / self._gain, *levels)
        codes -= _LARGEST_WEIGHT
        packed = torch.ops.onednn.qlinear_prepack(torch.from_numpy(codes.view(np.int8)), None)
        zeros = torch.zeros(len(steps), dtype=torch.long)
        self._matrix = packed, torch.from_numpy(steps.ravel()), zeros

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.contiguous().numpy()
        codes, steps = _to_bytes(rows, self._mean, self._gain, self._zero, 255)
        sums = torch.ops.onednn.qlinear_pointwise(
            torch.from_numpy(codes), 1.0, self._zero, *self._matrix, *_PLAIN_SUMS
        )
        return torch.addcmul(self._bias, sums, torch.from_numpy(steps), out=sums)


@kernel
def _to_bytes(
    inputs: Floats, mean: Floats, gain: Floats, zero: int, top: int
) -> tuple[Bytes, Floats]:
    """Return each row of (inputs − mean)·gain as (codes − zero)·step, with codes up to `top`."""
    codes, steps = np.empty(inputs.shape, np.uint8), np.empty((len(inputs), 1), np.float32)
    row, ends = np.empty(inputs.shape[1], np.float32), np.empty(2, np.float32)
    # Maxima of floats aren't vectorised. Read as signed integers, the greatest is the highest
    # float; read as unsigned ones, it is the lowest.
    signed, unsigned, end_bits = row.view(np.int32), row.view(np.uint32), ends.view(np.uint32)
    for i in range(len(inputs)):
        for j in range(len(row)):
            row[j] = (inputs[i, j] - mean[j]) * gain[j]
        high, low = np.int32(0), np.uint32(0)
        for j in range(len(row)):
            high, low = max(high, signed[j]), max(low, unsigned[j])
        end_bits[0], end_bits[1] = high, low
        steps[i, 0] = max(ends[0] / (top - zero), -ends[1] / zero, 1e-20)
        scale, shift = np.float32(1 / steps[i, 0]), np.float32(zero + 0.5)
        for j in range(len(row)):
            codes[i, j] = np.int32(row[j] * scale + shift)
    return codes, steps


class Encoder:
    """The picture side of a checkpoint of the `kind` "owlvit" or "siglip".

    `usual` is (layers, 3, 2, width): the mean and deviation of the inputs to each layer's first
    three maps. Without it nothing is rounded. A state is (tokens, width), in float32.
    """

    def __init__(self, checkpoint: Checkpoint, kind: str, usual: "Floats | None") -> None:
        config = checkpoint.settings("config.json")
        if config.get("model_type") != kind:
            raise UsageError(
                f'model "{checkpoint.name}" is not of the type {kind}',
                hint='The option "model" takes a SigLIP 2 model, and "detector" an OWL-ViT.',
            )
        in_bytes = usual is not None and has_byte_products()
        self.device, self._dtype = placement()
        self._name, self._clip = checkpoint.name, kind == "owlvit"
        self._prefix = "owlvit.vision_model." if self._clip else "vision_model."
        settings = config.get("vision_config", {})
        self.heads: int = settings.get("num_attention_heads", 12)
        self._epsilon = settings.get("layer_norm_eps", 1e-5 if self._clip else 1e-6)
        processor = checkpoint.settings("preprocessor_config.json")
        try:
            self._mean, self._deviation = (
                255 * torch.tensor(processor[key], device=self.device)
                for key in ("image_mean", "image_std")
            )
            with safe_open(checkpoint.folder / "model.safetensors", "pt") as file:
                names = {name.removeprefix(self._prefix): name for name in file.keys()}  # noqa: SIM118
                self.weights = {
                    short: file.get_tensor(name).to(self.device, torch.float32)
                    for short, name in names.items()
                    if "text_" not in name
                }
            self.layers: list[list[Map]] = []
            for number in range(settings.get("num_hidden_layers", 12)):
                maps = self._take_layer(f"encoder.layers.{number}")
                if usual is not None and in_bytes:
                    self.layers.append(list(map(Rounded, maps, [*usual[number], None])))
                else:
                    self.layers.append([affine.to(self._dtype) for affine in maps])
        except (KeyError, SafetensorError) as error:
            detail = f"{type(error).__name__}: {error}"
            raise SetupError(f'could not load model "{self._name}"', detail) from error
        # Copied, so that the file's mapped pages can go.
        self.weights = {name: tensor.clone() for name, tensor in self.weights.items()}
        places = self.weights["embeddings.position_embedding.weight"][int(self._clip) :]
        self.side = round(len(places) ** 0.5)
        self._places = places.T.reshape(1, -1, self.side, self.side)

    def _take_layer(self, layer: str) -> list[Affine]:
        """Return a layer's four maps, with the scales of its norms and activation folded in."""

        def take(*names: str) -> Affine:
            keys = ([f"{layer}.{name}.{part}" for name in names] for part in ("weight", "bias"))
            return Affine(*(torch.cat([self.weights.pop(key) for key in part]) for part in keys))

        def after(norm: Affine, affine: Affine, factor: float = 1) -> Affine:
            bias = affine(norm.bias) * factor
            return Affine(affine.matrix.mul_(norm.matrix * factor), bias)

        factor = _QUICK_GELU if self._clip else 1
        down = take("mlp.fc2")
        return [
            after(take("layer_norm1"), take(*(f"self_attn.{x}_proj" for x in "qkv"))),
            take("self_attn.out_proj"),
            after(take("layer_norm2"), take("mlp.fc1"), factor),
            Affine(down.matrix.div_(factor), down.bias),
        ]

    def embed(self, picture: Picture, rows: int, columns: int) -> Tensor:
        """Stretch the picture over a grid of patches, and return their tokens, row by row."""
        filters = self.weights["embeddings.patch_embedding.weight"]
        patch = filters.shape[-1]
        method = Image.Resampling.BICUBIC if self._clip else Image.Resampling.BILINEAR
        resized = Image.fromarray(picture.rgb).resize((columns * patch, rows * patch), method)
        grid = torch.from_numpy(np.array(resized)).view(rows, patch, columns, patch, 3)
        planes = grid.permute(0, 2, 4, 1, 3).contiguous().to(self.device, torch.float32)
        planes.sub_(self._mean[:, None, None]).div_(self._deviation[:, None, None])
        bias = self.weights.get("embeddings.patch_embedding.bias")
        tokens = functional.linear(planes.view(rows * columns, -1), filters.flatten(1), bias)
        places = functional.interpolate(self._places, (rows, columns), mode="bicubic")
        return tokens + places[0].flatten(1).T

    def advance(self, state: Tensor, layer: int, counts: Tensor | None = None) -> None:
        """Run one layer in place. `counts` says how many tokens each one stands for."""
        attend, mix, up, down = self.layers[layer]
        split = attend(self.standard(state)).view(1, len(state), 3, self.heads, -1)
        queries, keys, values = split.permute(2, 0, 3, 1, 4)
        bias = None if counts is None else counts.log().to(split.dtype).view(1, 1, 1, -1)
        attended = functional.scaled_dot_product_attention(queries, keys, values, bias)
        state += mix(attended[0].transpose(0, 1).flatten(1))
        hidden = up(self.standard(state))
        # SigLIP's own GELU, by tanh, is within 0.0005 of the exact one, and takes thrice as long.
        state += down(functional.silu(hidden, True) if self._clip else functional.gelu(hidden))

    def standard(self, state: Tensor) -> Tensor:
        """Return each token with mean 0 and variance 1."""
        return functional.layer_norm(state, state.shape[1:], eps=self._epsilon)

    def norm(self, name: str, state: Tensor) -> Tensor:
        """Apply one of the checkpoint's layer norms."""
        scale, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return functional.layer_norm(state, state.shape[1:], scale, bias, self._epsilon)

    def dense(self, name: str, state: Tensor) -> Tensor:
        """Apply one of the checkpoint's linear layers."""
        return functional.linear(state, *(self.weights[f"{name}.{x}"] for x in ("weight", "bias")))

    def result(self, tensor: Tensor) -> Floats:
        """Return a tensor as an array, unless the numbers were too narrow for it."""
        array: Floats = tensor.cpu().numpy()
        if not np.isfinite(array).all():
            raise SetupError(f'model "{self._name}" overflows in {self._dtype}')
        return array
