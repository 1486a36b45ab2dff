"""Choose the device and the floating-point type that torch runs a model with."""

import torch

_BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16")


def placement() -> tuple[torch.device, torch.dtype]:
    """Choose a GPU if there is one, and 16-bit numbers where the hardware has them."""
    if gpu := torch.accelerator.current_accelerator(check_available=True):
        return gpu, torch.float16
    reduced = any(map(torch.cpu.get_capabilities().get, _BFLOAT16_INSTRUCTIONS))
    return torch.device("cpu"), torch.bfloat16 if reduced else torch.float32


def has_byte_products() -> bool:
    """Say whether models run on a processor for which torch has fast products of bytes."""
    on_x86 = placement()[0].type == "cpu" and torch.cpu.get_capabilities().get("avx2")
    return bool(on_x86) and hasattr(torch.ops.onednn, "qlinear_pointwise")
