"""`Recipe`: the settings by which all of a collection's images are segmented and described."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias
from zlib import crc32

from blobsql.errors import UsageError, suggestion

Scope: TypeAlias = Literal["blob", "image"]
SCOPES: tuple[Scope, ...] = ("blob", "image")


@dataclass(frozen=True)
class Recipe:
    """A segmenter with its parameters, and features with their default weights.

    `side` is the longer side of the working picture. `weights` names every feature of a blob, and
    `image_weights` every feature of a whole image. `cutoff` is the score that separates a match
    from a non-match, for NOT.

    `parameters` change only how a picture is segmented, so they may differ between ingests. `model`
    decides what descriptors mean, so it is fixed once a collection exists. `frozen` holds any
    arrays that the model needs; `model` must name their checksum.

    `settings` are the tuned numbers and prompts behind descriptors and scores. A collection stores
    them, so a new release never changes its meaning. Changing one needs a new `version`, and adding
    one needs a migration that gives older collections the value that leaves them as they were.
    """

    name: str
    version: int
    side: int
    segmenter: str
    parameters: Mapping[str, Any]
    weights: Mapping[str, float]
    image_weights: Mapping[str, float]
    cutoff: float
    model: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    frozen: bytes = field(default=b"", repr=False)

    @cached_property
    def signature(self) -> str:
        """A name that two recipes share exactly when their descriptors are comparable.

        All versions of a recipe with the same models have the first one's, so that examples pass
        between them. A change that makes descriptors incomparable needs another model or name.
        """
        model = dict(self.model)
        if "frame" in model:  # the projection, which implies the embeddings' length
            model.pop("dimensions", None)
        checksum = crc32(json.dumps(model, sort_keys=True).encode())
        return f"{self.name}/1" + (f"/{checksum:08x}" if model else "")

    def weights_of(self, scope: Scope) -> Mapping[str, float]:
        """Return the features of blobs, or of whole images, with their default weights."""
        return self.weights if scope == "blob" else self.image_weights

    def with_options(self, options: Mapping[str, Any]) -> "Recipe":
        """Return this recipe with some of its `parameters` or `model` settings replaced."""
        known = {**self.parameters, **self.model}
        for name, value in options.items():
            if name not in known:
                raise UsageError(f'{self.name} has no option "{name}"{suggestion(name, known)}')
            kind = type(known[name])
            if type(value) is not kind and (type(value), kind) != (int, float):
                raise UsageError(f'option "{name}" takes values like {known[name]!r}: {value!r}')
        return replace(
            self,
            parameters={name: options.get(name, old) for name, old in self.parameters.items()},
            model={name: options.get(name, old) for name, old in self.model.items()},
        )

    def check_ranges(self, ranges: Mapping[str, tuple[float, float]]) -> None:
        """Refuse a parameter that is not within its lowest and highest value."""
        for name, (lowest, highest) in ranges.items():
            if not lowest <= (value := self.parameters[name]) <= highest:
                raise UsageError(f'option "{name}" must be in {lowest:g}..{highest:g}: {value!r}')

    def to_json(self) -> str:
        """Return every field except `frozen`, as JSON."""
        return json.dumps({key: value for key, value in asdict(self).items() if key != "frozen"})

    @classmethod
    def from_json(cls, text: str, frozen: bytes = b"") -> "Recipe":
        """Rebuild a recipe from what `to_json` gave, and its `frozen` arrays."""
        return cls(**json.loads(text), frozen=frozen)
