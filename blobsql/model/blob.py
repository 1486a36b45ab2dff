"""`Blob`: a region of a picture with its descriptors, and its JSON form."""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from blobsql.errors import UsageError

BOX_COLUMNS = ("x_min", "y_min", "x_max", "y_max")  # the names of `Blob.box` in SQL


@dataclass(frozen=True)
class Blob:
    """A region of a picture, with its descriptors.

    `recipe` is the signature of the recipe that described it. `number` is its value in the label
    map; 0 stands for the whole picture, with the recipe's whole-image descriptors. `area` is a
    fraction of the picture. `x`, `y` and `box` (left, top, right, bottom) are in 0..1, y downward.
    `center` marks the blob with the most pixels in the middle ninth. `colors` gives the share of
    each basic colour name, largest first. Byte `n − 1` of `borders` is the share, in 255ths, of
    this blob's outline that runs along blob `n`; it is empty where blobs may overlap. `id` is set
    once it is stored.

    A `supplied` blob is a user's own region, with the `label`, `key` and `meta` (JSON) that came
    with it. `mask` is what `Runs.encode` gave; it is empty for a box, and None where the label map
    gives the shape.
    """

    recipe: str
    descriptors: Mapping[str, bytes] = field(repr=False, hash=False)
    number: int = 0
    area: float = 1.0
    x: float = 0.5
    y: float = 0.5
    box: tuple[float, float, float, float] = (0.0, 0.0, 1.0, 1.0)
    center: bool = False
    colors: Mapping[str, float] = field(default_factory=dict, hash=False)
    contrast: float | None = None
    anisotropy: float | None = None
    borders: bytes = field(default=b"", repr=False)
    id: int | None = None
    label: str | None = None
    key: str | None = None
    meta: str | None = None
    supplied: bool = False
    mask: bytes | None = field(default=None, repr=False)

    def box_in(self, width: int, height: int) -> tuple[float, float, float, float]:
        """Return `box` in the pixels of a picture of this size."""
        left, top, right, bottom = self.box
        return left * width, top * height, right * width, bottom * height

    def to_dict(self) -> dict[str, Any]:
        """Return the blob as plain data, which a query's bindings also take."""
        return {item.name: getattr(self, item.name) for item in fields(self)} | {
            "descriptors": descriptors_to_text(self.descriptors),
            "borders": _text(self.borders),
            "mask": None if self.mask is None else _text(self.mask),
            "box": list(self.box),
        }

    def to_json(self) -> str:
        """Return `to_dict` as JSON text."""
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, data: str | bytes | Mapping[str, Any]) -> "Blob":
        """Rebuild a blob from what `to_json` or `to_dict` gave."""
        try:
            given = dict(json.loads(data) if isinstance(data, str | bytes) else data)
            given["descriptors"] = descriptors_from_text(given["descriptors"])
            given["borders"] = b64decode(given.get("borders", ""), validate=True)
            if given.get("mask") is not None:
                given["mask"] = b64decode(given["mask"], validate=True)
            given["box"] = tuple(given.get("box", cls.box))
            return cls(**given)
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise UsageError(
                "malformed blob", hint="Pass what Blob.to_json() gave, unchanged."
            ) from error


def descriptors_to_text(descriptors: Mapping[str, bytes]) -> dict[str, str]:
    """Encode each descriptor as base64."""
    return {name: _text(value) for name, value in descriptors.items()}


def descriptors_from_text(texts: Mapping[str, str]) -> dict[str, bytes]:
    """Decode each descriptor from base64. Raise ValueError if one is malformed."""
    return {name: b64decode(text, validate=True) for name, text in texts.items()}


def _text(data: bytes) -> str:
    return b64encode(data).decode()
