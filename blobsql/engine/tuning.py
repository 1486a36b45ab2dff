"""The sizes and cost estimates that steer a search. They change its speed, never its results."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

# Called often during long work. It raises an exception if the work has been cancelled.
CancelCheck: TypeAlias = Callable[[], None]


class Tuning(NamedTuple):
    """Every size and cost estimate. Costs are relative to reading one proxy.

    Tests pass small values, so that a small collection goes through every stage.
    """

    # Building a pack
    cell_size: int = 128  # slots in a cell
    min_rows_to_quantize: int = 16384  # smaller tables get no quantized embeddings or word table

    # The search loop
    few_rows: int = 432  # images with no more rows than this in all are scored without filtering
    seeds_per_result: int = 36  # images in the first chunk of seeds, for each result wanted
    seed_cost: float = 70  # of searching one seed
    chunk_growth: int = 8  # with embeddings, a chunk is this many times the one before

    # Finding candidates by cells
    min_nearest_slots: int = 1024  # that are read to choose the seeds
    few_slots: int = 4096  # a single term reads this many without raising its threshold first
    nearest_rows_growth: int = 5  # of the rows that it scores to raise it, from round to round

    # Tightening the bounds of embeddings
    scan_cost: float = 0.12  # of scanning a quantized embedding, where comparing a full one costs 1
    spare_levels: int = 20  # at most, are tightened beyond the threshold for later searches
    spare_rows: float = 0.03  # if no more than this share of the rows reach them
    min_rows_for_rounds: int = 8192  # under a NOT, fewer rows are all compared at once
    max_row_bounds: int = 2**23  # that are kept from a pack's scans, at two bytes each

    # Relations and counts
    few_blobs: int = 8  # for each image: with no more, a relation simply tries all pairs
    pairs_per_step: int = 32768  # bounds memory, and the time between checks for a cancel


DEFAULT_TUNING = Tuning()


class Context(NamedTuple):
    """What each part of a search needs from its caller."""

    check_cancel: CancelCheck
    tuning: Tuning = DEFAULT_TUNING
