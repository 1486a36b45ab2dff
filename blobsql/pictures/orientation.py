"""EXIF orientations: the codes 1 to 8, for the rotation or flip that makes a picture upright."""

from PIL import Image

_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def oriented(image: Image.Image, orientation: int) -> Image.Image:
    """Return an image rotated or flipped as an EXIF orientation says."""
    return image.transpose(_TRANSPOSES[orientation]) if orientation in _TRANSPOSES else image


def oriented_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Return an image's width and height after an orientation is applied."""
    return (size[1], size[0]) if orientation > 4 else size


def inverse(orientation: int) -> int:
    """Return the orientation that undoes this one. All but the quarter turns undo themselves."""
    return {6: 8, 8: 6}.get(orientation, orientation)
