"""The forward pass. This is the only module that imports torch."""

from functools import lru_cache
from inspect import signature
from typing import cast

import numpy as np
import torch
import transformers

from blobsql.errors import SetupError, UsageError
from blobsql.model.arrays import Bytes, Floats
from blobsql.vision.models.checkpoint import Checkpoint

_BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16")


def placement() -> tuple[torch.device, torch.dtype]:
    """Choose a GPU if there is one, and 16-bit numbers where the hardware has them."""
    if gpu := torch.accelerator.current_accelerator(check_available=True):
        return gpu, torch.float16
    reduced = any(map(torch.cpu.get_capabilities().get, _BFLOAT16_INSTRUCTIONS))
    return torch.device("cpu"), torch.bfloat16 if reduced else torch.float32


class Network:
    """A vision transformer whose output is a class token, any others, then a token for each patch.

    `patch` is the side of a patch in pixels.
    """

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        self._name = checkpoint.name
        patch = checkpoint.settings("config.json").get("patch_size")
        processor = checkpoint.settings("preprocessor_config.json")
        if not isinstance(patch, int) or not {"image_mean", "image_std"} <= set(processor):
            raise self._unsuitable()
        self.patch = patch
        self._mean = 255 * torch.tensor(processor["image_mean"], device=device)
        self._deviation = 255 * torch.tensor(processor["image_std"], device=device)
        # On a CPU, plain matrix products beat the fused attention kernel at a few hundred tokens.
        attention = "eager" if device.type == "cpu" else None
        self._model = _read(checkpoint, dtype, attention).to(device)
        flags = {"interpolate_pos_encoding"} & set(signature(self._model.forward).parameters)
        self._any_size = dict.fromkeys(flags, True)

    def __call__(self, batch: Bytes) -> tuple[Floats, Floats]:
        """Run (n, height, width, 3) sRGB bytes, a whole number of patches each way.

        Return the class tokens, (n, width of the model), and the patch tokens, row by row.
        """
        patches = batch.shape[1] * batch.shape[2] // self.patch**2
        with torch.inference_mode():
            pixels = (torch.from_numpy(batch).to(self._mean.device) - self._mean) / self._deviation
            planes = pixels.permute(0, 3, 1, 2).to(self._model.dtype)
            output = self._model(pixel_values=planes, **self._any_size)
            tokens = output.last_hidden_state.float().cpu().numpy()
        if tokens.ndim != 3 or tokens.shape[1] <= patches:
            raise self._unsuitable()
        if not np.isfinite(tokens).all():
            raise SetupError(f'model "{self._name}" overflows in {self._model.dtype}')
        return tokens[:, 0], tokens[:, -patches:]

    def _unsuitable(self) -> UsageError:
        return UsageError(
            f'model "{self._name}" is not a plain vision transformer',
            hint="Use one with a class token and a token for each patch, such as DINOv2 or ViT.",
        )


@lru_cache(maxsize=2)
def load(checkpoint: Checkpoint) -> Network:
    """Return a checkpoint's network, which this process reads only once."""
    return Network(checkpoint, *placement())


def _read(
    checkpoint: Checkpoint, dtype: torch.dtype, attention: str | None
) -> transformers.PreTrainedModel:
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
        detail = str(error).strip().partition("\n")[0]
        raise SetupError(f'could not load model "{checkpoint.name}"', detail) from error
    # Missing weights are drawn at random, differently in each worker. The pooler is never read.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise SetupError(f'model "{checkpoint.name}" lacks weights, such as {missing[0]}')
    return cast(transformers.PreTrainedModel, model)
