"""Convert colours to sRGB from a picture's ICC profile, or its colour tags (ITU-T H.273)."""

import io
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from blobsql.model.arrays import Array

_SRGB_PRIMARIES = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_D65 = (0.3127, 0.3290)
_AS_SRGB = (0, 1, 2)  # the codes of primaries that are sRGB's, or are not stated
_PQ, _HLG = 16, 18
_PAPER_WHITE = 203  # cd/m², by ITU-R BT.2408
_KNEE = 0.8  # the share of paper white above which HDR light is compressed


def to_srgb(image: Image.Image, info: Mapping[Any, Any]) -> Image.Image:
    """Return an L, LA, RGB, RGBA or CMYK image as sRGB, without alpha.

    `info` is Pillow's, with the file's ICC profile or colour tags. As in a browser, a profile is
    ignored if it is damaged or is for other channels.
    """
    if "A" in image.mode:
        image = image.convert(image.mode.removesuffix("A"))
    profile, tags = info.get("icc_profile"), info.get("nclx_profile")
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    image = image if image.mode == "RGB" else image.convert("RGB")
    return _from_tags(image, tags) if tags else image


# A library's pictures share a few profiles, and a transform costs more to build than to apply.
@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            ImageCms.getOpenProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
        )
    except ImageCms.PyCMSError:
        return None


def _from_tags(image: Image.Image, tags: Mapping[str, Any]) -> Image.Image:
    """Convert to sRGB from the primaries and transfer function that H.273 tags name."""
    transfer, wide = tags["transfer_characteristics"], tags["color_primaries"] not in _AS_SRGB
    if not wide and transfer not in _TO_LINEAR:
        return image
    light = _TO_LINEAR.get(transfer, _from_srgb)(np.asarray(image) / 255)
    if wide:
        corners = [[tags[f"color_primary_{c}_{x}"] for x in "xy"] for c in ("red", "green", "blue")]
        if np.any(corners):  # libheif gives zeros for a code that it doesn't know
            light = light @ np.linalg.solve(_to_xyz(_SRGB_PRIMARIES), _to_xyz(corners)).T
    if transfer in (_PQ, _HLG):
        # Tone mapping: compress highlights below white. All channels scale alike, so hues stay.
        peak = np.maximum(light.max(axis=2, keepdims=True), _KNEE)
        over, room = peak - _KNEE, 1 - _KNEE
        light *= (_KNEE + room * over / (over + room)) / peak
    return from_linear(light)


def from_linear(light: Array) -> Image.Image:
    """Encode linear RGB, (rows, columns, 3) with white at 1, as an 8-bit sRGB image."""
    light = light.clip(0, 1)
    coded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray((coded * 255).round().astype(np.uint8))


def _to_xyz(primaries: Any) -> Array:
    """Return the matrix from linear RGB to XYZ that takes white to D65."""
    *columns, white = ([x, y, 1 - x - y] for x, y in (*primaries, _D65))
    matrix = np.transpose(columns)
    return np.asarray(matrix * np.linalg.solve(matrix, np.divide(white, white[1])))


def _from_srgb(coded: Array) -> Array:
    return np.where(coded <= 0.04045, coded / 12.92, ((coded + 0.055) / 1.055) ** 2.4)


def _from_pq(coded: Array) -> Array:
    """Decode PQ to linear light, by ITU-R BT.2100, table 4."""
    power = coded ** (1 / 78.84375)
    share = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    light: Array = share ** (1 / 0.1593017578125) * 10_000 / _PAPER_WHITE
    return light


def _from_hlg(coded: Array) -> Array:
    """Decode HLG to linear light, by ITU-R BT.2100, table 5, for a display of 1,000 cd/m²."""
    bright = (np.exp((coded - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(coded <= 0.5, coded**2 / 3, bright)
    luminance = scene @ [0.2627, 0.6780, 0.0593]
    light: Array = scene * luminance[..., None] ** 0.2 * 1000 / _PAPER_WHITE
    return light


# For each H.273 code, the transfer function to linear light, with paper white at 1. As in a
# browser, the other codes, which are those of ordinary video, are treated as sRGB.
_TO_LINEAR: dict[int, Callable[[Array], Array]] = {
    4: lambda coded: coded**2.2,
    5: lambda coded: coded**2.8,
    8: lambda coded: coded,
    _PQ: _from_pq,
    17: lambda coded: coded**2.6,
    _HLG: _from_hlg,
}
