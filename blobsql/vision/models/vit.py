"""Run the vision transformer of the `semantic` recipe in torch.

The default model runs through `dinov2.py`, and any other through `transformers`.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from inspect import signature
from typing import Any

import numpy as np
import torch

from blobsql.errors import SetupError, UsageError
from blobsql.model.arrays import Bytes, Floats
from blobsql.vision.models import devices, dinov2
from blobsql.vision.models.checkpoint import Checkpoint

_BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16")


class VisionTransformer:
    """A model that outputs a class token, and one token for each square of `patch` pixels."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        self._name, self._dtype = checkpoint.name, dtype
        patch = checkpoint.settings("config.json").get("patch_size")
        processor = checkpoint.settings("preprocessor_config.json")
        if not isinstance(patch, int) or not {"image_mean", "image_std"} <= set(processor):
            raise self._unsuitable()
        self.patch = patch
        self._mean = 255 * torch.tensor(processor["image_mean"], device=device)
        self._deviation = 255 * torch.tensor(processor["image_std"], device=device)
        self._model: Callable[[torch.Tensor], torch.Tensor]
        if checkpoint.checksum == dinov2.CHECKSUM:
            self._model, self._first_patch = dinov2.Dinov2(checkpoint, device, dtype), 1
        else:
            model = _read(checkpoint, device, dtype)
            self._model = lambda planes: model(pixel_values=planes).last_hidden_state
            self._first_patch = self._find_patches(model)

    @torch.inference_mode()
    def __call__(self, batch: Bytes) -> tuple[Floats, Floats]:
        """Run a batch of (n, height, width, 3) sRGB bytes, whose sides are multiples of `patch`.

        Return the class tokens, (n, width), and the patch tokens, (n, patches, width), row by row.
        """
        patches = batch.shape[1] * batch.shape[2] // self.patch**2
        try:
            tokens = self._model(self._planes(batch)).float().cpu().numpy()
        except RuntimeError as error:  # torch raises this for a device's errors, and for memory
            raise devices.failure(self._name, error, self._mean.device.type != "cpu") from error
        if not np.isfinite(tokens).all():
            raise SetupError(f'model "{self._name}" overflows in {self._dtype}')
        return tokens[:, 0], tokens[:, self._first_patch :][:, :patches]

    def _planes(self, batch: Bytes) -> torch.Tensor:
        pixels = (torch.from_numpy(batch).to(self._mean.device) - self._mean) / self._deviation
        return pixels.permute(0, 3, 1, 2).to(self._dtype)

    @torch.inference_mode()
    def _find_patches(self, model: Callable[..., Any]) -> int:
        """Return the index of the first patch token, since models add tokens such as registers.

        Run a black picture, then one picture for each patch with only that patch white. The input
        token that differs most from the black picture's is the token of that patch.
        """
        rows, columns = 2, 3
        lit = np.eye(rows * columns + 1, rows * columns, k=-1, dtype=np.uint8) * 255
        square = np.ones((1, self.patch, self.patch, 3), np.uint8)
        try:
            pictures = np.kron(lit.reshape(-1, rows, columns, 1), square)
            output = model(pixel_values=self._planes(pictures), output_hidden_states=True)
            entering = output.hidden_states[0].float()
            places = (entering[1:] - entering[0]).norm(dim=2).argmax(dim=1).tolist()
            in_order = places == list(range(places[0], places[0] + rows * columns))
        except Exception as error:  # Another kind of model fails in its own way.
            raise self._unsuitable() from error
        if not (
            places[0] and in_order and output.last_hidden_state.shape[:2] == entering.shape[:2]
        ):
            raise self._unsuitable()
        return int(places[0])

    def _unsuitable(self) -> UsageError:
        return UsageError(
            f'model "{self._name}" is not a plain vision transformer',
            hint="Use one with a class token and a token for each patch, such as DINOv2 or ViT.",
        )


@lru_cache(maxsize=2)
def load(checkpoint: Checkpoint) -> VisionTransformer:
    """Load a checkpoint's model, once for each process."""
    return VisionTransformer(checkpoint, *placement())


def placement() -> tuple[torch.device, torch.dtype]:
    """Return the device to run on, and a 16-bit type if its hardware has one."""
    wanted = devices.requested()
    if wanted != "cpu" and (gpu := torch.accelerator.current_accelerator(check_available=True)):
        return gpu, torch.float16
    if wanted == "gpu":
        raise SetupError("torch finds no GPU", hint=devices.USE_THE_CPU)
    reduced = any(map(torch.cpu.get_capabilities().get, _BFLOAT16_INSTRUCTIONS))
    return torch.device("cpu"), torch.bfloat16 if reduced else torch.float32


def _read(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> Callable[..., Any]:
    """Return transformers' model, set to take pictures of any size."""
    import transformers

    # On a CPU, plain matrix products beat the fused attention kernel at a few hundred tokens.
    attention = "eager" if device.type == "cpu" else None
    # Every worker would otherwise draw a bar of its own over the ingest's.
    transformers.logging.disable_progress_bar()
    try:
        model, report = transformers.AutoModel.from_pretrained(
            checkpoint.folder,
            dtype=dtype,
            attn_implementation=attention,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except Exception as error:  # A damaged file raises whatever its parser does.
        detail = devices.first_line(error)
        raise SetupError(
            f'could not load model "{checkpoint.name}"', detail, checkpoint.remedy
        ) from error
    # Missing weights are drawn at random, differently in each worker. The pooler is never read.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise SetupError(f'model "{checkpoint.name}" lacks weights, such as {missing[0]}')
    flags = {"interpolate_pos_encoding"} & set(signature(model.forward).parameters)
    return partial(model.to(device), **dict.fromkeys(flags, True))
