"""Run ONNX graphs with ONNX Runtime, on a GPU if one works and otherwise on the processor."""

import logging
import os
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import numpy as np

from blobsql.errors import SetupError
from blobsql.model.arrays import Array
from blobsql.vision.models import devices, graph_cache

# Unless this is set before it is imported, the runtime reports its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime  # type: ignore[import-untyped]

CPU = "CPUExecutionProvider"
# Each comes with its own build of the runtime: onnxruntime-gpu, -migraphx or -directml.
GPUS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "DmlExecutionProvider")
_ONLY_FATAL = 4  # the runtime's log level; its errors reach us as exceptions
# One thread at a time uses a GPU. That bounds its memory, and DirectML requires it.
_GPU_LOCK = Lock()


class LoadedGraph:
    """A loaded graph. Call it with its inputs by name, from any thread, for its outputs by name."""

    def __init__(self, path: Path, model: str, provider: str) -> None:
        self._model, self._on_gpu = model, provider != CPU
        try:
            self._session = onnxruntime.InferenceSession(
                path, _options(), [provider], enable_fallback=False
            )
            # The runtime skips a provider whose libraries it can't load, and raises nothing.
            if provider not in self._session.get_providers():
                raise RuntimeError(f"{provider} could not load its libraries")
        except Exception as error:  # The runtime's errors have no base class of their own.
            raise devices.failure(model, error, self._on_gpu) from error
        self._names = [output.name for output in self._session.get_outputs()]

    def __call__(self, **inputs: Array) -> dict[str, Array]:
        try:
            with _GPU_LOCK if self._on_gpu else nullcontext():
                outputs = self._session.run(self._names, inputs)
            if not all(np.isfinite(x).all() for x in outputs):
                raise ArithmeticError("its output is not finite")
        except Exception as error:
            raise devices.failure(self._model, error, self._on_gpu) from error
        return dict(zip(self._names, outputs, strict=True))


def load(graph: graph_cache.Spec) -> LoadedGraph:
    """Load a graph on the chosen device, building it first if it isn't cached."""
    with graph_cache.built(graph) as path:
        return LoadedGraph(path, graph.checkpoint.name, provider())


def provider() -> str:
    """Return the execution provider for the requested device."""
    return _provider(devices.requested(), tuple(onnxruntime.get_available_providers()))


@cache
def _provider(device: str, available: tuple[str, ...]) -> str:
    if device == "cpu":
        return CPU
    problem = None
    for gpu in (x for x in GPUS if x in available):
        try:
            _try_out(gpu)
            return gpu
        except SetupError as error:
            problem = error.detail
    if device == "gpu":
        raise SetupError(
            "no GPU can run the models",
            problem or "This build of ONNX Runtime is for the processor alone.",
            "For an NVIDIA GPU, run: pip uninstall -y onnxruntime && "
            f'pip install "onnxruntime-gpu[cuda,cudnn]". {devices.USE_THE_CPU}',
        )
    if problem:
        logging.getLogger("blobsql").warning(
            "The GPU doesn't work (%s), so models run on the processor.", problem
        )
    return CPU


def _try_out(gpu: str) -> None:
    """Multiply two matrices on a GPU. A provider may be installed without a device or a driver."""
    from blobsql.vision.models.onnx_builder import writing

    if gpu == GPUS[0]:
        onnxruntime.preload_dlls()  # finds CUDA's libraries where pip installed them
    with TemporaryDirectory() as folder:
        with writing(path := Path(folder, "trial.onnx")) as graph:
            x = graph.input("x", np.float32, 2, 2)
            graph.output(square=x @ x)
        LoadedGraph(path, "trial", gpu)(x=np.eye(2, dtype=np.float32))


@cache
def _register_arena() -> None:
    """Give all graphs one arena. A large first chunk avoids fragments, and is free until used."""
    kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    onnxruntime.create_and_register_allocator(
        onnxruntime.OrtMemoryInfo("Cpu", kind, 0, onnxruntime.OrtMemType.DEFAULT),
        onnxruntime.OrtArenaCfg({"initial_chunk_size_bytes": 2**26}),
    )


def _options() -> onnxruntime.SessionOptions:
    from loky import cpu_count  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    # The runtime's default ignores a container's limit, and the variable that workers are given.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else cpu_count()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A plan of memory would be made and kept for each shape of picture.
    options.enable_mem_pattern = False
    _register_arena()
    options.add_session_config_entry("session.use_env_allocators", "1")
    return options
