"""CIELAB coordinates of sRGB colours, under D65."""

import numpy as np

from blobsql.model.arrays import Bytes, Floats
from blobsql.pictures.picture import Picture, layer

_LEVELS = np.arange(256) / 255
_LINEAR = np.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92)
_XYZ = np.array(
    [
        [0.412453, 0.357580, 0.180423],
        [0.212671, 0.715160, 0.072169],
        [0.019334, 0.119193, 0.950227],
    ]
)
_OPPONENTS = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]], np.float32)
_LINEAR32 = _LINEAR.astype(np.float32)
_XYZ_OVER_WHITE = (_XYZ / _XYZ.sum(axis=1, keepdims=True)).astype(np.float32)


def to_lab(rgb: Bytes) -> Floats:
    """Convert (..., 3) sRGB bytes to float32 planes (3, ...): L in 0..100, then a and b.

    scikit-image's `rgb2lab` takes longer.
    """
    # Not `@`, for which BLAS would start threads that cost more than the product.
    xyz = np.einsum("ij,jn->in", _XYZ_OVER_WHITE, _LINEAR32.take(rgb.reshape(-1, 3).T))
    compressed = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    planes: Floats = np.einsum("ij,jn->in", _OPPONENTS, compressed)
    planes[0] -= 16
    return planes.reshape(3, *rgb.shape[:-1])


@layer
def lab(picture: Picture) -> Floats:
    """Return the picture's L, a and b planes, (3, rows, columns)."""
    return to_lab(picture.rgb)
