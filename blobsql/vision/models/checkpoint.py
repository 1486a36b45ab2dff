"""Find or download a model's files, and check them against the checksum that a recipe pins."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from blobsql import disk_cache
from blobsql.errors import SetupError, UsageError
from blobsql.model.recipe import Recipe

# Pickled weights and a repository's own code could run anything, so neither is fetched.
FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
# A model that also reads text has a tokeniser, in one file or in CLIP's two.
TOKENISER, CLIP_TOKENISER = ("tokenizer.json",), ("vocab.json", "merges.txt")
# The commits that a model's bare name means, so that all collections made with it agree.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
}


@dataclass(frozen=True)
class Checkpoint:
    """A model's folder on this machine. `revision` is its commit, or empty if not from the hub.

    A recipe may have several models, each in a role such as "model" or "detector", which is the
    option that names it.
    """

    name: str
    revision: str
    folder: Path
    checksum: str

    @classmethod
    def find(cls, model: Mapping[str, Any], role: str = "model") -> "Checkpoint":
        """Find the folder that a recipe's `model` names, or fetch that from Hugging Face."""
        _require_libraries()
        name, revision = model[role], model[_key(role, "revision")]
        folder = Path(name).expanduser()
        if folder.is_absolute() or (name and folder.is_dir()):
            name, revision = str(folder.resolve()), ""
        else:
            folder = _download(name, revision or REVISIONS.get(name, ""))
            revision = folder.name
        return cls(name, revision, folder, _checksum(name, folder))

    @classmethod
    def pinned(cls, model: Mapping[str, Any], role: str = "model") -> "Checkpoint":
        """Find the model that a prepared recipe names. Raise SetupError if its checksum differs."""
        if not (checksum := model.get(_key(role, "checksum"))):
            raise UsageError(
                f'model "{model[role]}" is not pinned',
                hint="Use the recipe that segmenters.prepare returns.",
            )
        found = cls.find(model, role)
        if found.checksum != checksum:
            raise SetupError(
                f'model "{model[role]}" has changed since the collection was made',
                f"Its checksum was {checksum} and is now {found.checksum}, so new "
                "embeddings would not be comparable with the stored ones.",
                f"Restore the files in {found.folder}, or ingest into a new collection.",
            )
        return found

    def settings(self, file: str) -> dict[str, Any]:
        """Read one of the model's JSON files."""
        return _settings(self.name, self.folder / file)


def freeze(recipe: Recipe, checkpoints: Mapping[str, Checkpoint], projection: bytes) -> Recipe:
    """Return the recipe pinned to these checkpoints, with `projection` as its frozen arrays."""
    model = {}
    for role, checkpoint in checkpoints.items():
        model[role] = checkpoint.name
        model[_key(role, "revision")] = checkpoint.revision
        model[_key(role, "checksum")] = checkpoint.checksum
    model["frame"] = hashlib.blake2b(projection, digest_size=16).hexdigest()
    return replace(recipe, model=model, frozen=projection)


def _key(role: str, fact: str) -> str:
    return fact if role == "model" else f"{role}_{fact}"


def _settings(name: str, path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise SetupError(f'model "{name}" has a malformed {path.name}', str(error)) from error


def _require_libraries() -> None:
    if missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
        raise SetupError(
            f"a recipe with a model needs {' and '.join(missing)}",
            hint='In the blobsql folder, run: pip install ".[semantic]". On Linux that brings '
            "gigabytes of GPU libraries; the README says how to go without them.",
        )


def _download(name: str, revision: str) -> Path:
    try:
        for file in FILES:
            folder = _fetch(name, revision, file)
            revision = folder.name
        config = _settings(name, folder / "config.json")
        if "text_config" in config:
            for file in CLIP_TOKENISER if config["model_type"] == "owlvit" else TOKENISER:
                _fetch(name, revision, file)
    except Exception as error:  # The hub raises its own errors and those of its HTTP library.
        from huggingface_hub.errors import HFValidationError

        if isinstance(error, HFValidationError):
            problem = f'model "{name}" is neither a folder nor a Hugging Face name'
            raise UsageError(problem) from error
        raise SetupError(
            f'could not fetch model "{name}"' + (f" at {revision}" if revision else ""),
            str(error).strip().partition("\n")[0],
            "Check the name and the network, or give the folder of a model on this machine.",
        ) from error
    return folder


def _fetch(name: str, revision: str, file: str) -> Path:
    """Return the folder of a file in the Hugging Face cache, downloading the file if it is missing.

    The hub's client is slow to import, so the cache is checked without it first.
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots", revision)
    if revision.isalnum() and (folder / file).is_file():
        return folder
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    class Steps(tqdm):
        """A progress bar that updates 20 times, since under the ingest's bar each is a line."""

        def __init__(self, **options: Any) -> None:
            step = (options.get("total") or 0) // 20
            options |= {"miniters": step, "maxinterval": 600, "delay": 0.5}
            super().__init__(**options)  # type: ignore[no-untyped-call, unused-ignore]

    return Path(hf_hub_download(name, file, revision=revision or None, tqdm_class=Steps)).parent


def _checksum(name: str, folder: Path) -> str:
    paths = [folder / file for file in FILES]
    if missing := [path.name for path in paths if not path.is_file()]:
        raise SetupError(
            f'model "{name}" has no {", ".join(missing)}',
            hint="Give a folder that save_pretrained wrote, for a model and its image processor.",
        )
    if "text_config" in _settings(name, folder / "config.json"):
        paths += [folder / x for x in TOKENISER + CLIP_TOKENISER if (folder / x).is_file()]
    digests = (_digest(path, _state(path)) for path in paths)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def _state(path: Path) -> bytes:
    """Return a key that changes whenever the file is written: its inode, size and times."""
    status = path.stat()
    facts = path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ascii(facts).encode()


@cache
def _digest(path: Path, state: bytes) -> bytes:
    """Return a file's SHA-256, cached on disk by `state` because a large model takes seconds."""
    from blobsql import paths

    with suppress(OSError):  # the cache's folder may be one that can't be made
        if known := disk_cache.get(paths.cache_folder() / "digests", state):
            return known
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    with suppress(OSError):
        disk_cache.put(paths.cache_folder() / "digests", state, digest)
    return digest
