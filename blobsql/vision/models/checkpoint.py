"""Find or download a model's files, and check them against the checksum that a recipe pins."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from blobsql import disk_cache
from blobsql.errors import SetupError, UsageError
from blobsql.model.recipe import Recipe
from blobsql.vision.models import devices, progress

# Pickled weights and a repository's own code could run anything, so neither is fetched.
FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
# A model that also reads text has a tokeniser, in one file or in CLIP's two.
TOKENISER, CLIP_TOKENISER = ("tokenizer.json",), ("vocab.json", "merges.txt")
# The commit that each default model's bare name means, so that all collections made with it agree,
# and the checksum of its files.
DEFAULTS = {
    "facebook/dinov2-small": (
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "25d6758d37475b3b3cc4e63992b15153",
    ),
    "google/owlvit-base-patch32": (
        "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
        "241bfe2786067a1effd7320ed3b12c5c",
    ),
    "google/siglip2-base-patch16-224": (
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        "3356aeb84fea53d7da7c926515a1f3b1",
    ),
}
ROLES = ("model", "detector")
_BLOCK = 2**22  # bytes that are hashed at a time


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
        name, revision = model[role], model[_key(role, "revision")]
        if folder := _own_folder(name):
            return cls(str(folder), "", folder, _checksum(str(folder), folder))
        commit, checksum = DEFAULTS.get(name, ("", ""))
        folder = _download(name, revision or commit)
        found = cls(name, folder.name, folder, _checksum(name, folder))
        if found.revision == commit and found.checksum != checksum:
            raise SetupError(
                f'the download of model "{name}" is damaged',
                f"Its checksum is {found.checksum}, not {checksum}.",
                found.remedy,
            )
        return found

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
                found.remedy,
            )
        return found

    @property
    def remedy(self) -> str:
        """What to do if the model's files are damaged."""
        if self.revision:
            return f'Delete {self.folder.parents[1]}, and run "blobsql models" to fetch it again.'
        return f"Restore the files in {self.folder}, or ingest into a new collection."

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


def missing(model: Mapping[str, Any]) -> list[str]:
    """Return the names of a pinned recipe's models whose weights are not on this machine."""
    pinned = ((model[role], model[_key(role, "revision")]) for role in ROLES if role in model)
    return [
        name
        for name, revision in pinned
        if not ((_own_folder(name) or _snapshot(name, revision)) / FILES[-1]).is_file()
    ]


def names_the_same(asked: Mapping[str, Any], pinned: Mapping[str, Any]) -> bool:
    """Return whether `asked` is `pinned` with its models spelled differently, if at all.

    A folder may be given by a relative path, and a commit by a branch. No weights are downloaded.
    """
    resolved = dict(asked)
    for role in (x for x in ROLES if x in pinned):
        name, key = asked[role], _key(role, "revision")
        if folder := _own_folder(name):
            resolved[role], resolved[key] = str(folder), ""
        elif name == pinned[role] and asked[key] != pinned[key]:
            revision = asked[key] or DEFAULTS.get(name, ("", ""))[0]
            resolved[key] = _download(name, revision, only_config=True).name
    return resolved == pinned


def _own_folder(name: str) -> Path | None:
    """Return the folder that a name means, or None if it is a name on Hugging Face."""
    folder = Path(name).expanduser()
    return folder.resolve() if folder.is_absolute() or (name and folder.is_dir()) else None


def _key(role: str, fact: str) -> str:
    return fact if role == "model" else f"{role}_{fact}"


def _settings(name: str, path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise SetupError(f'model "{name}" has a malformed {path.name}', str(error)) from error


def _download(name: str, revision: str, only_config: bool = False) -> Path:
    try:
        for file in FILES:
            folder = _fetch(name, revision, file)
            revision = folder.name
            if only_config:
                return folder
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
            devices.first_line(error),
            "Check the name and the network, or give the folder of a model on this machine.",
        ) from error
    return folder


def _snapshot(name: str, revision: str) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots", revision)


def _fetch(name: str, revision: str, file: str) -> Path:
    """Return the folder of a file in the Hugging Face cache, downloading the file if it is missing.

    The hub's client is slow to import, so the cache is checked without it first.
    """
    folder = _snapshot(name, revision)
    if revision.isalnum() and (folder / file).is_file():
        return folder
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        def __init__(self, **options: Any) -> None:
            options |= progress.options(options.get("total"))
            super().__init__(**options)  # type: ignore[no-untyped-call, unused-ignore]

    return Path(hf_hub_download(name, file, revision=revision or None, tqdm_class=Bar)).parent


def _checksum(name: str, folder: Path) -> str:
    paths = [folder / file for file in FILES]
    if absent := [path.name for path in paths if not path.is_file()]:
        raise SetupError(
            f'model "{name}" has no {", ".join(absent)}',
            hint="Give a folder that save_pretrained wrote, for a model and its image processor.",
        )
    if "text_config" in _settings(name, folder / "config.json"):
        paths += [folder / x for x in TOKENISER + CLIP_TOKENISER if (folder / x).is_file()]
    digests = map(file_digest, paths)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def file_digest(path: Path) -> bytes:
    """Return a file's SHA-256. It is cached on disk, because a large model takes seconds."""
    return _digest(path, _state(path))


def _state(path: Path) -> bytes:
    """Return a key that changes whenever the file is written: its inode, size and times."""
    status = path.stat()
    facts = path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ascii(facts).encode()


@cache
def _digest(path: Path, state: bytes) -> bytes:
    from blobsql import paths

    with suppress(OSError):  # the cache's folder may be one that can't be made
        if known := disk_cache.get(paths.cache_folder() / "digests", state):
            return known
    with path.open("rb") as file:
        hashed, blocks = hashlib.sha256(), iter(partial(file.read, _BLOCK), b"")
        for block in progress.track(
            blocks, f"Checking {path.name}", path.stat().st_size // _BLOCK + 1
        ):
            hashed.update(block)
    digest = hashed.digest()
    with suppress(OSError):
        disk_cache.put(paths.cache_folder() / "digests", state, digest)
    return digest
