"""The vision transformer that OWL-ViT and SigLIP share, as nodes of an ONNX graph.

Most of the work is in four matrix products for each layer. A processor multiplies bytes two to four
times as fast as float32, so there those matrices and their inputs are quantised to 8 bits.
"""

from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from blobsql.errors import SetupError
from blobsql.model.arrays import Floats, Ints
from blobsql.vision.models.checkpoint import Checkpoint
from blobsql.vision.models.onnx_builder import GraphBuilder, Value

_QUICK_GELU = 1.702  # OWL-ViT's activation is x·sigmoid(1.702·x)
_MIDDLE = 128  # the byte that stands for 0 in inputs of either sign
# Neither activation is ever below this, so its 0 can be a low byte, which leaves more for the rest.
_LOWEST_ACTIVATION, _ACTIVATION_ZERO = -0.171, 24


class Affine(NamedTuple):
    """x ↦ matrix·x + bias, where `matrix` is (outputs, inputs)."""

    matrix: Floats
    bias: Floats

    def __call__(self, inputs: Value) -> Value:
        """Apply the map to each row, in float32."""
        return inputs @ self.matrix.T + self.bias

    def after(self, scale: Floats, shift: Floats) -> "Affine":
        """Return the map x ↦ self(x·scale + shift)."""
        return Affine(self.matrix * scale, self.bias + self.matrix @ shift)

    def in_bytes(self, inputs: Value, activations: bool = False) -> Value:
        """Apply the map in 8 bits, with one scale for each row of the inputs.

        A few tokens are far larger than the rest, so one scale for all would lose the others.
        """
        graph, highest = inputs.graph, inputs.graph.ReduceMax(inputs, [1])
        if activations:
            zero = np.uint8(_ACTIVATION_ZERO)
            steps = graph.Max(highest / float(255 - zero), -_LOWEST_ACTIVATION / float(zero))
        else:
            zero = np.uint8(_MIDDLE)
            steps = graph.Max(highest, graph.Neg(graph.ReduceMin(inputs, [1])), 1e-20) / 127.0
        zeros = graph.Expand(zero, inputs.length())
        codes = graph.QuantizeLinear(inputs, steps.reshape(-1), zeros, axis=0)
        weights, scales = quantize(self.matrix)
        return graph.MatMulIntegerToFloat(codes, weights.T, 1.0, scales, zero) * steps + self.bias


def quantize(matrix: Floats) -> tuple[Ints, Floats]:
    """Return a matrix as signed bytes, and a scale for each row.

    An x86 processor without VNNI adds the products of two adjacent weights in 16 bits, with
    saturation. So the scale keeps the sum of each such pair within ±128. Since 255 × 128 fits in
    16 bits, no input can saturate, and every processor computes the same integers.
    """
    pairs = matrix[:, :-1:2] + matrix[:, 1::2]
    scales = np.maximum(abs(matrix).max(axis=1), abs(pairs).max(axis=1)).clip(min=1e-30) / 127
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales


class Transformer:
    """Adds the parts of a checkpoint's vision transformer to a graph. A state is (tokens, width).

    `statistics` is (layers, 3, 2, width): the usual mean and deviation of the inputs to each
    layer's first three matrices. With them the layers are quantised, and without them in float32.
    """

    def __init__(
        self, graph: GraphBuilder, checkpoint: Checkpoint, statistics: "Floats | None" = None
    ):
        config = checkpoint.settings("config.json")
        settings = config.get("vision_config", {})
        self._graph, self._checkpoint, self._statistics = graph, checkpoint, statistics
        self._is_owlvit = config["model_type"] == "owlvit"
        self._epsilon = settings.get("layer_norm_eps", 1e-5 if self._is_owlvit else 1e-6)
        self.heads: int = settings.get("num_attention_heads", 12)
        self.layers: int = settings.get("num_hidden_layers", 12)
        self._layer_inputs: list[Value] = []

    def weight(self, name: str) -> Floats:
        """Read a tensor. A name that starts with "." is within the vision transformer."""
        if name.startswith("."):
            name = f"{'owlvit.' if self._is_owlvit else ''}vision_model{name}"
        try:
            # Opened for each tensor, so that the pages of the mapped file don't add up in memory.
            with safe_open(self._checkpoint.folder / "model.safetensors", "numpy") as file:
                return np.asarray(file.get_tensor(name), np.float32)
        except (SafetensorError, TypeError) as error:
            raise SetupError(
                f'could not load model "{self._checkpoint.name}"',
                str(error),
                self._checkpoint.remedy,
            ) from error

    def linear(self, *names: str) -> Affine:
        """Read linear layers that take the same input, as one."""
        parts = ([self.weight(f"{name}.{part}") for name in names] for part in ("weight", "bias"))
        return Affine(*map(np.concatenate, parts))

    def norm(self, name: str, state: Value) -> Value:
        """Apply one of the checkpoint's layer norms."""
        return self.layer_norm(state, self.weight(f"{name}.weight"), self.weight(f"{name}.bias"))

    def layer_norm(self, state: Value, scale: Floats, shift: Floats) -> Value:
        return self._graph.LayerNormalization(state, scale, shift, epsilon=self._epsilon)

    def embed_patches(self) -> Value:
        """Add the input "patches", a row of RGB bytes for each patch, and return their tokens."""
        filters = self.weight(".embeddings.patch_embedding.weight")
        matrix = filters.transpose(0, 2, 3, 1).reshape(len(filters), -1)
        bias = 0 if self._is_owlvit else self.weight(".embeddings.patch_embedding.bias")
        processor = self._checkpoint.settings("preprocessor_config.json")
        mean, deviation = (
            np.resize(255 * np.float32(processor[key]), matrix.shape[1])
            for key in ("image_mean", "image_std")
        )
        patches = self._graph.input("patches", np.uint8, "patches", matrix.shape[1])
        linear = Affine(matrix, np.asarray(bias, np.float32))
        linear = linear.after(1 / deviation, (_MIDDLE - mean) / deviation)  # of pixels − _MIDDLE
        if self._statistics is None or not self._is_owlvit:
            return linear(self._graph.CastLike(patches, 0.0) - float(_MIDDLE))
        # OWL-ViT's patches are large enough for this product to matter. Pixels are bytes already.
        weights, scales = quantize(linear.matrix)
        return self._graph.MatMulIntegerToFloat(
            patches, weights.T, 1.0, scales, np.uint8(_MIDDLE), None, linear.bias
        )

    def layer(self, number: int, state: Value, counts: Value | None = None) -> Value:
        """Add a layer. `counts` says how many merged tokens each token stands for."""
        graph, name = self._graph, f".encoder.layers.{number}"
        usual = [None] * 3 if self._statistics is None else self._statistics[number]
        qkv = self.linear(*(f"{name}.self_attn.{x}_proj" for x in "qkv"))
        packed = self._apply(qkv, state, usual[0], norm=f"{name}.layer_norm1")
        attended = self._attention(packed, qkv.matrix.shape[1], counts)
        state += self._apply(self.linear(f"{name}.self_attn.out_proj"), attended, usual[1])

        up, down = self.linear(f"{name}.mlp.fc1"), self.linear(f"{name}.mlp.fc2")
        hidden = self._apply(up, state, usual[2], norm=f"{name}.layer_norm2")
        if self._is_owlvit:
            hidden = graph.QuickGelu(hidden, alpha=_QUICK_GELU)
        else:
            hidden = graph.FastGelu(hidden)
        exact = self._statistics is None
        return state + (down(hidden) if exact else down.in_bytes(hidden, activations=True))

    def output_layer_inputs(self) -> None:
        """Add the output "layer_inputs", (layers, 3, tokens, width), to measure `statistics` on."""
        inputs = self._graph.Concat(*self._layer_inputs, axis=0)
        shape = self._graph.Concat(
            [self.layers, 3], self._graph.Shape(self._layer_inputs[0]), axis=0
        )
        self._graph.output(layer_inputs=self._graph.Reshape(inputs, shape))

    def _attention(self, packed: Value, width: int, counts: Value | None) -> Value:
        graph, bias = self._graph, None
        parts = graph.node("Split", 3, packed.reshape(1, -1, 3 * width), axis=2, num_outputs=3)
        if counts is not None:  # A key that stands for n tokens gets n times the attention.
            shape = graph.Concat([1, 1], counts.length(), counts.length(), axis=0)
            bias = graph.Expand(graph.Log(counts), shape)
        attended = graph.MultiHeadAttention(*parts, None, None, bias, num_heads=self.heads)
        return attended.reshape(-1, width)

    def _apply(
        self, linear: Affine, inputs: Value, usual: "Floats | None", norm: str | None = None
    ) -> Value:
        """Apply a linear map, after the layer norm `norm` if there is one.

        A few channels of the inputs are far larger than the rest, which would be rounded away. So
        their `usual` mean is subtracted, and each channel's scale is shared evenly between the
        inputs and the matrix, as in SmoothQuant (Xiao and others, 2023).
        """
        if norm:
            linear = linear.after(self.weight(f"{norm}.weight"), self.weight(f"{norm}.bias"))
        if usual is None:
            ones = np.ones(linear.matrix.shape[1], np.float32)
            inputs = self.layer_norm(inputs, ones, 0 * ones) if norm else inputs
            self._layer_inputs.append(inputs)
            return linear(inputs)
        mean, deviation = usual
        sizes = np.sqrt(np.square(linear.matrix).mean(axis=0))
        gain = np.sqrt((sizes + 1e-6) / (deviation + 1e-4))
        inputs = self.layer_norm(inputs, gain, -mean * gain) if norm else (inputs - mean) * gain
        return linear.after(1 / gain, mean).in_bytes(inputs)
