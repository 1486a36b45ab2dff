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
    min_rows_to_quantize: int = 16384  # smaller tables get no quantized embeddings

    # The search loop
    few_rows: int = 432  # images with no more rows than this in all are scored without filtering
    seeds_per_result: int = 36  # images in the first chunk of seeds, for each result wanted
    seed_cost: float = 70  # of searching one seed
    min_chunk: int = 2**11  # comparisons of a row with an example, in a chunk taken in order
    max_chunk: int = 2**22  # the same; it bounds memory
    rows_before_second_thread: int = 2**15  # to search first, so that the threshold has settled
    rows_for_second_thread: int = 2**20  # that must be left, or the threads mostly wait

    # Finding candidates by cells
    min_nearest_slots: int = 1024  # that are read to choose the seeds
    few_slots: int = 4096  # a single term reads this many without raising its threshold first
    nearest_rows_growth: int = 5  # of the rows that it scores to raise it, from round to round

    # Finding candidates by embeddings
    min_rows_to_scan: int = 2048  # fewer rows are compared in full, without a quantized scan
    scan_cost: float = 0.25  # of reading one quantized embedding
    hit_cost: float = 1  # of listing a row that the scan keeps
    fetch_cost: float = 2.5  # of fetching that row's full embedding
    read_cost: float = 1.4  # of reading an embedding along with the others of its image
    compare_cost: float = 0.7  # of comparing an embedding with an example

    # Relations and counts
    few_blobs: int = 8  # for each image: with no more, a relation simply tries all pairs
    pairs_per_step: int = 32768  # bounds memory, and the time between checks for a cancel


DEFAULT_TUNING = Tuning()


class Context(NamedTuple):
    """What each part of a search needs from its caller."""

    check_cancel: CancelCheck
    tuning: Tuning = DEFAULT_TUNING
