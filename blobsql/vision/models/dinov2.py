"""The forward pass of DINOv2-small (Oquab and others, 2023), the default model of `semantic`.

It gives the same numbers as `transformers`, whose import takes ten times as long as running one
picture. A command that segments a single picture would pay that each time.
"""

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from blobsql.vision.models.checkpoint import DEFAULTS, Checkpoint

CHECKSUM = DEFAULTS["facebook/dinov2-small"][1]  # only these exact files are run by this module
_PATCH, _LAYERS, _HEADS, _EPSILON = 14, 12, 6, 1e-6


class Dinov2:
    """From (n, 3, height, width) planes to (n, tokens, 384): the class token, then the patches."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        stored = load_file(checkpoint.folder / "model.safetensors")
        self._weights = {name: x.to(device, dtype) for name, x in stored.items()}

    def __call__(self, planes: Tensor) -> Tensor:
        state = self._embed(planes)
        for layer in (f"encoder.layer.{number}" for number in range(_LAYERS)):
            attended = self._attention(f"{layer}.attention", self._norm(f"{layer}.norm1", state))
            state += attended * self._weights[f"{layer}.layer_scale1.lambda1"]
            hidden = self._dense(f"{layer}.mlp.fc1", self._norm(f"{layer}.norm2", state))
            hidden = self._dense(f"{layer}.mlp.fc2", functional.gelu(hidden))
            state += hidden * self._weights[f"{layer}.layer_scale2.lambda1"]
        return self._norm("layernorm", state)

    def _embed(self, planes: Tensor) -> Tensor:
        filters = self._pair("embeddings.patch_embeddings.projection")
        grid = functional.conv2d(planes, *filters, stride=_PATCH)
        positions = self._weights["embeddings.position_embeddings"]
        first = self._weights["embeddings.cls_token"] + positions[:, :1]
        side = round((positions.shape[1] - 1) ** 0.5)
        square = torch.unflatten(positions[:, 1:].mT, 2, (side, side)).float()
        grid += functional.interpolate(square, grid.shape[2:], mode="bicubic").to(grid.dtype)
        return torch.cat([first.expand(len(grid), -1, -1), grid.flatten(2).mT], dim=1)

    def _attention(self, name: str, state: Tensor) -> Tensor:
        queries, keys, values = (
            torch.unflatten(self._dense(part, state), 2, (_HEADS, -1)).transpose(1, 2)
            for part in (f"{name}.attention.{x}" for x in ("query", "key", "value"))
        )
        attention = (queries * keys.shape[-1] ** -0.5 @ keys.mT).softmax(dim=-1)
        return self._dense(f"{name}.output.dense", (attention @ values).transpose(1, 2).flatten(2))

    def _norm(self, name: str, state: Tensor) -> Tensor:
        return functional.layer_norm(state, state.shape[2:], *self._pair(name), _EPSILON)

    def _dense(self, name: str, state: Tensor) -> Tensor:
        return functional.linear(state, *self._pair(name))

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
