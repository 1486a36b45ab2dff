"""Score all of a pack's images from one blob for each term: the one that an earlier search found.

A match scores an image by its best blob, and a pack never changes. So the cache keeps which blob
that was, and the next search that needs every score compares only those. The scores are the same.
"""

import json
from collections.abc import Iterator

import numpy as np

from blobsql.engine.batch import Batch, RowReader, batches
from blobsql.engine.known_bounds import Cache
from blobsql.engine.pack import Pack
from blobsql.engine.tuning import CancelCheck
from blobsql.language import plan_json
from blobsql.language.plan import ConditionTerm, Match, Plan, matches, terms
from blobsql.model.arrays import Array, Ints, max_of_runs

_MAX_SHARE = 1 / 4  # of a pack's rows. To read more than that, it is as quick to read them all
_MIN_SHARE = 1 / 8  # of a pack's images. Fewer don't repay reading and writing the cache
_BATCH_BYTES = 2**21
_ENTRY = np.dtype("<u2")  # 1 + the place of an image's best blob among its own, or 0 if unknown


def applies(plan: Plan, pack: Pack, images: int) -> bool:
    """Return whether `reduced_batches` is right for a plan, and saves work on so many images."""
    if not all(isinstance(x, Match | ConditionTerm) for x in terms(plan)):
        return False
    saves = 0 < len(_of_blobs(plan)) * len(pack) <= _MAX_SHARE * pack.tables["blob"].size
    return saves and bool(pack.digest) and images >= _MIN_SHARE * len(pack)


def reduced_batches(
    plan: Plan, pack: Pack, images: Ints, cache: Cache, check_cancel: CancelCheck
) -> Iterator[Batch]:
    """Divide images into batches, in which each appears to have only its best blob for each match.

    A blob that is best for several matches is repeated.
    """
    starts, places = pack.tables["blob"].starts, _places(plan, pack, images, cache, check_cancel)
    width = places.shape[1]
    row_bytes = max(len(part.descriptor) for match in matches(plan) for part in match.parts)
    size = max(_BATCH_BYTES // (row_bytes * width), 1)
    for start in range(0, len(images), size):
        some = images[start : start + size]
        first = starts.take(some)
        has_blobs = starts[1:].take(some) > first
        rows = first[:, None] + np.sort(places[start : start + size])  # a tie goes to the first
        offsets = np.append(0, has_blobs.cumsum() * width)
        yield Batch(pack, some, {"blob": (rows[has_blobs].ravel(), offsets)})


def _places(plan: Plan, pack: Pack, images: Ints, cache: Cache, check_cancel: CancelCheck) -> Ints:
    """Return (images, matches): the place of each image's best blob among its own blobs."""
    keys = {
        match: pack.digest + b"best/" + json.dumps(plan_json.encode(match)).encode()
        for match in _of_blobs(plan)
    }
    size = len(pack) * _ENTRY.itemsize
    entries: dict[Match, Array] = {
        match: np.frombuffer(bytearray(cache.get(key, size) or size), _ENTRY)
        for match, key in keys.items()
    }
    unknown = {x: mask for x, known in entries.items() if (mask := known.take(images) == 0).any()}
    if unknown:
        for batch in batches(pack, images[np.logical_or.reduce([*unknown.values()])], plan):
            rows, offsets = batch.rows()
            reader = RowReader(pack, rows)
            for match in unknown:
                check_cancel()
                _, best = max_of_runs(-reader.distances(match), offsets, -np.inf)
                entries[match][batch.images] = 1 + np.maximum(best - offsets[:-1], 0)
        for match in unknown:
            cache.put(keys[match], entries[match].tobytes())
    return np.column_stack([x.take(images) for x in entries.values()]).astype(np.intp) - 1


def _of_blobs(plan: Plan) -> list[Match]:
    return [match for match in matches(plan) if match.scope == "blob"]
