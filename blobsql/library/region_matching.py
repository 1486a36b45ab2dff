"""Keep regions and labels when a picture is edited, or is given other regions.

A `transform` takes points of the old picture to the new one: see `pictures.alignment`.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from PIL import Image

from blobsql.model.arrays import Array, Floats, Mask
from blobsql.model.blob import Blob
from blobsql.model.region import RegionSet
from blobsql.model.run_lengths import Rectangles, Runs
from blobsql.pictures import labelmaps
from blobsql.store import annotations, image_reads, image_writes
from blobsql.store.image_reads import BlobRow, Box, checksum
from blobsql.store.session import Session

_LEAST_VISIBLE = 0.5  # the share of a region that must be left by a crop
_LEAST_IOU = 0.5  # of a labelled blob with the one that takes its label
_LEAST_INSIDE = 0.8  # or, where blobs can't overlap, the share of the second inside the first
_GRID = (64, 64)  # on which blobs' overlaps are counted


def transformed(blobs: Sequence[Blob], transform: Floats, width: int, height: int) -> RegionSet:
    """Return supplied blobs as regions of an edit of this size, but for those that it cuts off."""
    partition = any(blob.borders for blob in blobs)
    kept, boxes, masks = [], [], []
    for blob in blobs:
        box, visible = _transformed_box(blob.box, transform)
        mask = None
        if blob.mask:
            mask, visible = _transformed_mask(Runs.decode(blob.mask), transform, width / height)
        if visible >= _LEAST_VISIBLE:
            kept.append(blob)
            boxes.append(box)
            masks.append(mask)
    own = [np.frombuffer(x.descriptors["own"], np.int8) for x in kept if "own" in x.descriptors]
    return RegionSet(
        np.reshape(boxes, (-1, 4)),
        masks,
        [blob.label for blob in kept],
        [blob.key for blob in kept],
        [blob.meta for blob in kept],
        np.array(own, np.float32) if own else None,
        partition,
    )


def row_of(blob: Blob) -> BlobRow:
    """Return a blob that is not stored yet as the row that it will be, without an id."""
    shape = blob.number, blob.box, blob.mask, blob.supplied
    return BlobRow(
        0, *shape, blob.key, blob.label, blob.meta, *map(checksum, (blob.label, blob.meta))
    )


def same_regions(old: Sequence[BlobRow], new: Sequence[BlobRow]) -> dict[int, BlobRow]:
    """Return, by position in `new`, the old blob that has the same key or else the same box.

    Where several regions without keys have one box, their labels must tell them apart.
    """
    pairs: dict[int, BlobRow] = {}

    def pair_by(signature: Callable[[BlobRow], Hashable], olds: Sequence[BlobRow]) -> None:
        paired = {blob.id for blob in pairs.values()}
        waiting: dict[Hashable, list[BlobRow]] = {}
        for blob in reversed(olds):
            if blob.id not in paired:
                waiting.setdefault(signature(blob), []).append(blob)
        for place, blob in enumerate(new):
            if place not in pairs and (found := waiting.get(signature(blob))):
                pairs[place] = found.pop()

    pair_by(lambda x: x.key, [x for x in old if x.key is not None])
    keyless = [x for x in old if x.key is None]
    pair_by(lambda x: (_rounded(x.box), x.label_given, x.meta_given, x.mask), keyless)
    pair_by(lambda x: (_rounded(x.box), x.label_given, x.meta_given), keyless)
    pair_by(lambda x: (_rounded(x.box), x.label, x.meta), keyless)
    for signature in (lambda x: (_rounded(x.box), x.label_given), lambda x: _rounded(x.box)):
        in_old, in_new = Counter(map(signature, old)), Counter(map(signature, new))
        pair_by(
            signature, [x for x in keyless if in_old[signature(x)] == in_new[signature(x)] == 1]
        )
    return pairs


def identical(old: Sequence[BlobRow], regions: RegionSet) -> dict[int, int] | None:
    """Return each region's blob number, by its position from 1, if blobs were made of just these.

    Labels and metadata are compared as they were supplied, so a user's corrections don't count.
    """
    if len(old) != len(regions.boxes):
        return None
    numbers: dict[Hashable, list[int]] = {}
    for blob in reversed(old):
        signature = tuple(blob.box), blob.mask, blob.key, blob.label_given, blob.meta_given
        numbers.setdefault(signature, []).append(blob.number)
    signatures = zip(
        map(tuple, regions.boxes.astype(np.float32).tolist()),
        (mask.encode() if mask else b"" for mask in regions.masks),
        regions.keys,
        map(checksum, regions.labels),
        map(checksum, regions.metas),
        strict=True,
    )
    found = {n: numbers[x].pop() for n, x in enumerate(signatures, 1) if numbers.get(x)}
    return found if len(found) == len(old) else None


def carry_over(
    session: Session, old_id: int, new_id: int, transform: "Floats | None", overwrite: bool
) -> list[BlobRow]:
    """Copy labels and metadata from a stored image's blobs to the matching ones of its edit.

    Unless told to `overwrite`, leave those that the edit has of its own. Return the old blobs that
    were supplied or annotated, and found no place. Without a `transform`, that is all of them.
    """
    blobs = image_reads.blob_rows(session, [old_id, new_id])
    old = [x for x in blobs[old_id] if x.supplied or x.label is not None or x.meta is not None]
    if transform is None:
        return old
    new, images = blobs[new_id], image_reads.rows(session, [old_id, new_id])
    same_set = images[old_id].regions == images[new_id].regions != 0

    supplied = [x for x in old if x.supplied]
    if same_set:  # the worker has moved them, unless the caller has given them again
        moved = [x._replace(box=_transformed_box(x.box, transform)[0]) for x in supplied]
        pairs = same_regions(supplied, new) | same_regions(moved, new)
    else:
        pairs = same_regions(supplied, new)
    paired = {blob.id for blob in pairs.values()}
    if rest := [x for x in old if x.id not in paired and not (same_set and x.key)]:
        maps = [labelmaps.decode(image_reads.label_map(session, x)) for x in (old_id, new_id)]
        free = [place for place in range(len(new)) if place not in pairs]
        found = _overlapping(rest, [new[place] for place in free], maps[0], maps[1], transform)
        pairs |= {free[place]: blob for place, blob in found.items()}

    updated, kept = [], set()
    for place, before in pairs.items():
        after = new[place]
        if overwrite or not after.was_updated:
            updated.append(before._replace(id=after.id) if same_set else _combined(before, after))
            kept.add(before.id)
        elif (before.label, before.meta) == (after.label, after.meta):
            kept.add(before.id)
    image_writes.set_annotations(session, updated)
    if same_set and not annotations.record_of(session, new_id):
        numbers = {before.number: new[place].number for place, before in pairs.items()}
        _carry_over_record(session, old_id, new_id, transform, numbers)
    return [blob for blob in old if blob.id not in kept]


def _carry_over_record(
    session: Session, old_id: int, new_id: int, transform: Floats, numbers: dict[int, int]
) -> None:
    """Give an edit the annotations of its original, so that an export can move them with it."""
    if found := annotations.record_of(session, old_id):
        file, record = found
        edit = transform @ (record.edit or np.eye(3))
        record = record.renumbered(numbers)._replace(edit=edit.tolist())
        annotations.update(session, {new_id: (file, record.to_text())})


def _combined(old: BlobRow, new: BlobRow) -> BlobRow:
    """Give a new blob an old one's label and metadata, unless others were supplied for it."""
    if old.label_given == new.label_given and (old.label or old.label_given) is not None:
        new = new._replace(label=old.label)
    if old.meta_given == new.meta_given and (old.meta or old.meta_given) is not None:
        new = new._replace(meta=old.meta)
    return new


def _overlapping(
    old: Sequence[BlobRow],
    new: Sequence[BlobRow],
    old_map: Array,
    new_map: Array,
    transform: Floats,
) -> dict[int, BlobRow]:
    """Return, by position in `new`, the old blob that covers the same part of the picture."""
    common = _warped(np.ones(_GRID, bool), transform, _GRID).ravel()
    pixels = np.array([_pixels(blob, new_map).ravel() & common for blob in new], np.float32)
    pixels = pixels.reshape(len(new), common.size)
    sizes, scale = pixels.sum(axis=1), abs(np.linalg.det(transform))
    candidates = []
    for blob in old:
        before = _pixels(blob, old_map)
        after = _warped(before, transform, _GRID).ravel()
        if after.sum() < _LEAST_VISIBLE * scale * before.sum():
            continue
        shared = pixels @ after.astype(np.float32)
        ious = shared / np.maximum(sizes + after.sum() - shared, 1)
        # A segmenter may cut the edit more finely. The largest piece then takes the label.
        pieces = (shared > _LEAST_INSIDE * sizes) & (blob.mask is None)
        for place in np.flatnonzero((ious >= _LEAST_IOU) | pieces).tolist():
            # Two regions that were supplied with different keys or labels are different things.
            other = new[place]
            if blob.label_given == other.label_given and not (blob.key and other.key):
                candidates.append((float(ious[place]), place, blob))
    pairs: dict[int, BlobRow] = {}
    paired = set()
    for _, place, blob in sorted(candidates, key=lambda x: -x[0]):
        if place not in pairs and blob.id not in paired:
            pairs[place] = blob
            paired.add(blob.id)
    return pairs


def _pixels(blob: BlobRow, label_map: Array) -> Mask:
    """Return a blob's shape on the grid."""
    if blob.mask is None:
        runs = Runs.of(label_map == blob.number)
        return _painted(blob.box, runs if len(runs.lines) else None, _GRID)
    return _painted(blob.box, Runs.decode(blob.mask) if blob.mask else None, _GRID)


def _painted(box: Box, mask: Runs | None, shape: tuple[int, int]) -> Mask:
    return Rectangles.of([box], [mask]).on(shape).paint(shape).view(bool)


def _transformed_box(box: Box, transform: Floats) -> tuple[Box, float]:
    """Return a box in the new picture, clipped to it, and the share of it that is left."""
    left, top, right, bottom = np.array(box, np.float32)  # as it is stored
    corners = (transform @ [[left, right, left, right], [top, top, bottom, bottom], [1] * 4])[:2]
    whole = np.array([corners.min(axis=1), corners.max(axis=1)])
    (x_min, y_min), (x_max, y_max) = whole.clip(0, 1).tolist()
    visible = (x_max - x_min) * (y_max - y_min) / max(np.prod(whole[1] - whole[0]), 1e-30)
    return (x_min, y_min, x_max, y_max), float(visible)


def _transformed_mask(mask: Runs, transform: Floats, aspect: float) -> tuple[Runs, float]:
    """Return a mask in a new picture of some `aspect` ratio, and the share of it that is left."""
    rows, columns = mask.shape
    if np.array_equal(transform, np.eye(3)) and abs(columns / rows / aspect - 1) < 0.02:
        return mask, 1.0
    count = rows * columns / abs(np.linalg.det(transform))  # pixels, so that each keeps its size
    shape = max(round((count / aspect) ** 0.5), 1), max(round((count * aspect) ** 0.5), 1)
    before = _painted((0, 0, 1, 1), mask, mask.shape)
    after = _warped(before, transform, shape)
    return Runs.of(after), float(after.sum() / before.sum())


def _warped(mask: Mask, transform: Floats, shape: tuple[int, int]) -> Mask:
    """Return a mask of the old picture as one of the new picture, of `shape` (rows, columns)."""
    to_pixels, from_pixels = (
        np.diag([*mask.shape[::-1], 1]),
        np.diag([1 / shape[1], 1 / shape[0], 1]),
    )
    back = (to_pixels @ np.linalg.inv(transform) @ from_pixels)[:2].ravel().tolist()
    image = Image.fromarray(mask.view(np.uint8))
    return np.asarray(image.transform(shape[::-1], Image.Transform.AFFINE, back)) > 0


def _rounded(box: Sequence[float]) -> tuple[int, ...]:
    """Round a box, so that it equals its float32 copy. No common fraction lies between steps."""
    return tuple(round(side * 997.3) for side in box)
