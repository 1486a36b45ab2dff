"""Convert colours to sRGB from the ICC profile that a picture carries."""

import io
from functools import lru_cache

from PIL import Image, ImageCms


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Return an L, LA, RGB, RGBA or CMYK image as sRGB, without alpha.

    As in a browser, a profile that is damaged, or is for other channels, counts as none.
    """
    if "A" in image.mode:
        image = image.convert(image.mode.removesuffix("A"))
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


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
