"""Distinct colours for terms or blobs, bright enough to stand out on a photo."""

_COLORS = (
    (255, 196, 0), (0, 200, 255), (255, 77, 166), (110, 230, 80), (255, 122, 51),
    (178, 140, 255), (0, 224, 184), (255, 92, 92), (200, 230, 60), (110, 150, 255),
)  # fmt: skip


def color(index: int) -> tuple[int, int, int]:
    """Return the RGB colour of the term or blob with a 0-based index. They repeat after ten."""
    return _COLORS[index % len(_COLORS)]
