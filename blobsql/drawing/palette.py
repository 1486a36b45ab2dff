"""Colours that tell terms, or blobs, apart: bright enough to stand out on a photo."""

_COLORS = (
    (255, 196, 0), (0, 200, 255), (255, 77, 166), (110, 230, 80), (255, 122, 51),
    (178, 140, 255), (0, 224, 184), (255, 92, 92), (200, 230, 60), (110, 150, 255),
)  # fmt: skip


def color(place: int) -> tuple[int, int, int]:
    """Return the colour for the term or blob at a 0-based place."""
    return _COLORS[place % len(_COLORS)]
