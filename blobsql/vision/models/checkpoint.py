"""A model's files: where they are, and whether they are still those that a collection pinned."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from blobsql.errors import SetupError, UsageError

# Pickled weights and a repository's own code could run anything, so neither is fetched.
FILES = ("config.json", "preprocessor_config.json", "model.safetensors")


@dataclass(frozen=True)
class Checkpoint:
    """A model's folder on this machine. `revision` is its commit, or empty if not from the hub."""

    name: str
    revision: str
    folder: Path
    checksum: str

    @classmethod
    def find(cls, name: str, revision: str) -> "Checkpoint":
        """Find a folder, or fetch a Hugging Face model at a branch, tag or commit if given."""
        _require_libraries()
        folder = Path(name).expanduser()
        if folder.is_absolute() or (name and folder.is_dir()):
            name, revision = str(folder.resolve()), ""
        else:
            folder = _download(name, revision)
            revision = folder.name
        return cls(name, revision, folder, _checksum(name, folder))

    @classmethod
    def pinned(cls, model: Mapping[str, Any]) -> "Checkpoint":
        """Find the model that a prepared recipe names, and refuse any other."""
        found = cls.find(model["model"], model["revision"])
        if found.checksum != model["checksum"]:
            raise SetupError(
                f'model "{model["model"]}" has changed since the collection was made',
                f"Its checksum was {model['checksum']} and is now {found.checksum}, so new "
                "embeddings would not be comparable with the stored ones.",
                f"Restore the files in {found.folder}, or ingest into a new collection.",
            )
        return found

    def settings(self, file: str) -> dict[str, Any]:
        """Read one of the model's JSON files."""
        try:
            return dict(json.loads((self.folder / file).read_bytes()))
        except (TypeError, ValueError) as error:
            raise SetupError(f'model "{self.name}" has a malformed {file}', str(error)) from error


def _require_libraries() -> None:
    if missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
        raise SetupError(
            f"the semantic recipe needs {' and '.join(missing)}",
            hint='In the blobsql folder, run: pip install ".[semantic]"',
        )


def _download(name: str, revision: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HFValidationError

    try:
        for file in FILES:
            folder = Path(hf_hub_download(name, file, revision=revision or None)).parent
            revision = folder.name
    except HFValidationError as error:
        raise UsageError(f'model "{name}" is neither a folder nor a Hugging Face name') from error
    except Exception as error:  # The hub raises its own errors and those of its HTTP library.
        raise SetupError(
            f'could not fetch model "{name}"' + (f" at {revision}" if revision else ""),
            str(error).strip().partition("\n")[0],
            "Check the name and the network, or give the folder of a model on this machine.",
        ) from error
    return folder


def _checksum(name: str, folder: Path) -> str:
    paths = [folder / file for file in FILES]
    if missing := [path.name for path in paths if not path.is_file()]:
        raise SetupError(
            f'model "{name}" has no {", ".join(missing)}',
            hint="Give a folder that save_pretrained wrote, for a model and its image processor.",
        )
    digests = (_digest(path, path.stat().st_ctime_ns) for path in paths)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


@cache
def _digest(path: Path, changed: int) -> bytes:
    """Hash a file. `changed` only keys the cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
