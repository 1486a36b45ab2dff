"""The setting that says where models run, and the errors of a device that fails."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from blobsql.errors import SetupError, UsageError, suggestion

VARIABLE = "BLOBSQL_DEVICE"  # which `--device` sets, and worker processes inherit
CHOICES = ("auto", "cpu", "gpu")
USE_THE_CPU = f'To run on the processor, give "--device cpu" or set {VARIABLE}=cpu.'


class Requirements(NamedTuple):
    """The bytes of `memory` that one worker process takes, and the `device` that it will use.

    The device is "cpu", or "gpu" for one copy of the models that threads share. It is empty if each
    worker chooses its own.
    """

    memory: int
    device: str = ""


def requested() -> str:
    """Return "cpu", "gpu", or "auto" for a GPU if one works and otherwise the processor."""
    device = os.environ.get(VARIABLE, "").strip().lower() or "auto"
    if device not in CHOICES:
        raise UsageError(f'{VARIABLE} can\'t be "{device}"{suggestion(device, CHOICES)}')
    return device


@contextmanager
def chosen(device: str) -> Iterator[None]:
    """Request a device for a while, in this process and in those that it starts."""
    before, os.environ[VARIABLE] = os.environ.get(VARIABLE, ""), device
    try:
        yield
    finally:
        os.environ[VARIABLE] = before


def failure(model: str, error: Exception, on_gpu: bool) -> SetupError:
    """Return the error for a model that could not be loaded or run.

    It is no picture's fault, so it is a SetupError, which stops an ingest.
    """
    remedy = (
        f"Free some of the GPU's memory, or check its driver. {USE_THE_CPU}"
        if on_gpu
        else 'If memory ran out, free some or give a lower "--jobs".'
    )
    place = "GPU" if on_gpu else "processor"
    return SetupError(f'model "{model}" failed on the {place}', first_line(error), remedy)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
