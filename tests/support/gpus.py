"""A mock GPU provider for ONNX Runtime, which runs its graphs on the processor."""

from uuid import uuid4

from blobsql.vision.models.runtime import onnxruntime

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def install(monkeypatch):
    """Make a GPU available, and return its class of sessions.

    Set that class's `fault` to "libraries", "load" or "run" to make it fail as a real one can.
    `loaded` lists the paths of the graphs that it was given.
    """

    class Session(onnxruntime.InferenceSession):
        fault, loaded = None, []

        def __init__(self, path, options, providers, **keywords):
            self.on_gpu = providers == [CUDA] and self.fault != "libraries"
            if self.on_gpu and self.fault == "load":
                raise RuntimeError("CUDA failure 100: no CUDA-capable device is detected")
            super().__init__(path, options, [CPU], **keywords)
            self.loaded.extend([path] if self.on_gpu else [])

        def get_providers(self):
            return [CUDA, CPU] if self.on_gpu else [CPU]

        def run(self, *arguments):
            if self.on_gpu and self.fault == "run":
                raise RuntimeError("CUDA failure 2: out of memory")
            return super().run(*arguments)

    providers = [CUDA, CPU, uuid4().hex]  # a new list, for which no choice is remembered
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.delenv("BLOBSQL_DEVICE", raising=False)
    return Session
