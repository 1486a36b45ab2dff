"""The rules that decide which image an ingested picture is: same, moved, copied, edited or new.

`decide` is a pure function. `batches.store` reads what it needs, and writes what it returns.

The rules, in the order in which they are tried:

1. SAME: the key already has this picture. The bytes may differ, as after a change of EXIF.
2. MOVED: a stored file with this picture has left its path.
3. COPIED: a live image has this content, with the same regions and metadata. The two then share it,
   unless a row-level policy could tell them apart.
4. RESTORED: a retired image has this content, and belonged to this key or file.
5. EDITED: a new image, which inherits from the one that the key had.
6. NEW: a new image, which inherits nothing.

Whenever a key passes from one image to another, by any rule, the second inherits metadata, regions
and labels only if it resembles the first. A key that the user chose keeps its metadata regardless.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from blobsql.library.inputs import Content, Item
from blobsql.model.meta_json import merged, user_fields
from blobsql.store.image_reads import ImageRow
from blobsql.store.sources import SourceRow, name_of

if TYPE_CHECKING:
    from blobsql.model.arrays import Floats

# Pictures by key.
Batch: TypeAlias = Mapping[str, tuple[Item, Content]]
# `pictures.alignment.align` for a stored image's id, and either another's or a thumbnail.
Align: TypeAlias = "Callable[[int, int | bytes], Floats | None]"


class Kind(Enum):
    SAME = auto()
    MOVED = auto()
    COPIED = auto()
    RESTORED = auto()
    EDITED = auto()
    NEW = auto()
    NEEDS_WORKER = auto()  # it can't be stored until a worker has decoded or described it


class OnDisk(Enum):
    """What has become of a stored file that is no longer as it was."""

    OVERWRITTEN = auto()
    DELETED = auto()
    FOLDER_GONE = auto()  # its disk may only be unplugged


@dataclass(frozen=True)
class Stored:
    """The stored rows that bear on a batch.

    `sources` are those of the batch's keys, and `files` those of other files with its pictures.
    `images` has the images of both, and others with its contents. `annotated` names the images of
    the batch's keys that have labels or supplied regions. `on_disk` is by path.
    """

    sources: Mapping[str, SourceRow] = field(default_factory=dict)
    files: Sequence[SourceRow] = ()
    images: Mapping[int, ImageRow] = field(default_factory=dict)
    annotated: frozenset[int] = frozenset()
    on_disk: Mapping[str, OnDisk] = field(default_factory=dict)
    per_image_policy: bool = False


class Decision(NamedTuple):
    """What to store for one picture."""

    kind: Kind
    image_id: int = 0  # negative for the batch's new images: -1 is the first
    source: SourceRow | None = None  # the stored source that this one continues
    replaces: SourceRow | None = None  # the key's stored source, if that has another picture
    inherits: bool = False  # the metadata of the image that it replaces
    transform: "Floats | None" = None  # from the image that it replaces, if this is an edit of it
    redraw: bool = False  # the image's regions are replaced by the content's
    split: bool = False  # `source` must first get its own copy of an image that it shares
    shown: bool = False  # the image now shows this key and path


def decide(batch: Batch, stored: Stored, align: Align) -> dict[str, Decision]:
    """Return a decision for each key of a batch."""
    decisions = _Rules(batch, stored, align).apply()
    waiting = {key: x for key, x in decisions.items() if x.kind is Kind.NEEDS_WORKER}
    if not waiting:
        return decisions
    # Nothing is written for those, so the others must be decided without them.
    return (
        decide({key: x for key, x in batch.items() if key not in waiting}, stored, align) | waiting
    )


def has_picture(image: ImageRow, content: Content) -> bool:
    """Return whether decoded content has exactly the picture of a stored image."""
    size = content.width, content.height
    return content.checksum == image.checksum and size == (image.width, image.height)


def taken_apart(image: ImageRow, meta: str) -> bool:
    """Return whether an image's file and some other metadata give different dates.

    Two shots of a burst may resemble each other, but neither is an edit of the other.
    """
    one, other = (json.loads(x).get("taken") for x in (image.file_meta or image.file_fields, meta))
    return bool(one and other and str(one)[:19] != str(other)[:19])


def corrections(image: ImageRow, source: SourceRow | None) -> str:
    """Return the date, camera or place that a user has given an image, in place of its file's."""
    fields = json.loads(image.file_fields)
    given, attached = map(json.loads, (source.meta, source.attached) if source else ("{}", "{}"))
    if image.file_meta is None:  # only what was attached by the source's name is known
        corrected = {name: x for name, x in fields.items() if attached.get(name) == x}
    else:
        said = json.loads(image.file_meta)
        corrected = {n: x for n, x in fields.items() if x not in (said.get(n), given.get(n))}
    return json.dumps(corrected, ensure_ascii=False)


_NEEDS_WORKER = Decision(Kind.NEEDS_WORKER)


class _Rules:
    def __init__(self, batch: Batch, stored: Stored, align: Align) -> None:
        self._batch, self._stored, self._images, self._align = batch, stored, stored.images, align
        self._unchanged = {key for key, x in stored.sources.items() if self._keeps_picture(x)}
        # The images and files that a picture may match, by content hash and by thumbnail checksum.
        self._by_hash: dict[bytes, list[ImageRow]] = {}
        self._files: dict[bytes, list[SourceRow]] = {}
        for image in self._images.values():
            self._by_hash.setdefault(image.hash, []).append(image)
        for file in stored.files:
            image = self._images[file.image_id]
            for name in {image.hash, file.hash or image.hash, image.checksum}:
                self._files.setdefault(name, []).append(file)
        self._moves = self._find_moves()
        self._moved_away = {source.id for source in self._moves.values()}
        self._altered: set[int] = set()  # images that this batch changes, which no other may share
        self._shown: set[int] = set()
        self._added: dict[tuple[bytes, bytes | None, int, str], int] = {}
        self._new_images = 0

    def apply(self) -> dict[str, Decision]:
        keeping = [key for key in self._batch if key in self._unchanged or key in self._moves]
        decisions = {key: self._keep_image(key) for key in keeping}
        return decisions | {x: self._find_image(x) for x in self._batch if x not in decisions}

    # Same and moved

    def _keeps_picture(self, source: SourceRow) -> bool:
        """Return whether the batch has a source's key, with the picture that it had."""
        if source.key not in self._batch:
            return False
        image, (item, content) = self._images[source.image_id], self._batch[source.key]
        same_bytes = content.digest in (source.hash, image.hash)
        return has_picture(image, content) or (same_bytes and not self._is_turned(image, item.key))

    def _is_turned(self, image: ImageRow, key: str) -> bool:
        """Return whether a sidecar turns a key's content otherwise than an image of those bytes."""
        item, content = self._batch[key]
        if not (item.sidecars and content.thumbnail) or has_picture(image, content):
            return False
        if (content.width, content.height) != (image.width, image.height):
            return True
        transform = self._align(image.id, content.thumbnail)
        return transform is not None and bool(min(transform[0, 0], transform[1, 1]) < 0.5)

    def _find_moves(self) -> dict[str, SourceRow]:
        """Return, by its new key, each stored file that has moved."""
        same_time: dict[tuple[bytes, int | None], list[SourceRow]] = {}
        deleted: dict[bytes, dict[int, SourceRow]] = {}
        for file in self._stored.files:
            image, state = self._images[file.image_id], self._stored.on_disk.get(file.key)
            digest, successor = file.hash or image.hash, self._batch.get(file.key)
            has_left = successor[1].digest != digest if successor else state is not None
            if has_left and file.key not in self._unchanged:
                same_time.setdefault((digest, file.modified), []).append(file)
            # Without its time, a move can't be told from one tenant's upload of another's photo.
            if state is OnDisk.DELETED and not self._stored.per_image_policy:
                for name in (digest, image.checksum):
                    deleted.setdefault(name, {})[file.id] = file

        moves = {}
        arrived = [
            (item, content)
            for key, (item, content) in self._batch.items()
            if item.is_file and item.modified and key not in self._unchanged
        ]
        for item, content in arrived:
            if files := same_time.get((content.digest, item.modified)):
                moves[item.key] = files.pop(0)
        paired = {file.id for file in moves.values()}
        for item, content in arrived:
            files_by_id = deleted.get(content.digest) or deleted.get(content.checksum or b"", {})
            for file in () if item.key in moves else files_by_id.values():
                if file.id not in paired and self._may_be_copy(file, item, content):
                    moves[item.key] = file
                    paired.add(file.id)
                    del files_by_id[file.id]
                    break
        return moves

    def _keep_image(self, key: str) -> Decision:
        """Decide for a picture whose source keeps its image, at the same key or a new one."""
        item, content = self._batch[key]
        source = self._moves.get(key) or self._stored.sources[key]
        image = self._images[source.image_id]
        decision = Decision(Kind.SAME, image.id, source, shown=item.path != source.path)
        regions: int | None = item.regions_hash
        if key in self._moves:
            decision = self._replacing(decision._replace(kind=Kind.MOVED), key, image)
            # An export that is renamed over its original keeps what it has of its own.
            if user_fields(image.meta) != user_fields(source.meta):
                decision = decision._replace(inherits=False)
            regions = regions if image.regions else self._regions(key, decision)
        elif item.sidecars and not content.thumbnail:
            return _NEEDS_WORKER  # they may turn the picture, or no longer give a date

        has_them = bool(content.same_as) and content.same_as == image.regions
        redraw = regions not in (0, image.regions) and not has_them
        if regions is None or (redraw and not content.description):
            return _NEEDS_WORKER
        other_meta = user_fields(item.meta) not in ("{}", user_fields(source.meta))
        if redraw or other_meta or decision.inherits:
            self._altered.add(image.id)
        return decision._replace(redraw=redraw, split=image.shared and (redraw or other_meta))

    # Edits

    def _replacing(self, decision: Decision, key: str, match: ImageRow | None) -> Decision:
        """Add what a key inherits from the picture that it had. `match` has its new picture."""
        source = self._stored.sources.get(key)
        if source is None or source.id in self._moved_away:
            return decision
        item, content = self._batch[key]
        old, transform = self._images[source.image_id], None
        same_bytes = content.digest in (source.hash, old.hash)
        meta = match.file_meta or match.file_fields if match else content.meta
        # Aligning takes time, so it is left out where nothing depends on it.
        matters = (
            old.regions
            or old.id in self._stored.annotated
            or (item.is_file and (match or old.meta != "{}" or corrections(old, source) != "{}"))
        )
        if matters and (same_bytes or not taken_apart(old, merged(meta, item.meta))):
            picture = content.thumbnail or (match and match.id)
            transform = self._align(old.id, picture) if picture else None
        inherits = transform is not None or same_bytes or not item.is_file
        return decision._replace(replaces=source, inherits=inherits, transform=transform)

    def _regions(self, key: str, decision: Decision) -> int | None:
        """Return the hash of the regions that a key's new picture must have, or 0 for any.

        They are those that came with it or else, after an edit, those that were supplied before.
        Return None if its worker took regions from an image that another writer has changed since.
        """
        item, content = self._batch[key]
        if item.regions:
            return item.regions_hash
        old = decision.replaces and self._images[decision.replaces.image_id]
        if not content.thumbnail:
            return old.regions if old and decision.transform is not None else 0
        now, then = ((x.id, x.regions) if x and x.regions else None for x in (old, item.previous))
        return content.regions if now == then else None

    # Copied, restored, edited and new

    def _find_image(self, key: str) -> Decision:
        """Decide for a picture whose key is new, or had another picture."""
        item, content = self._batch[key]
        matches = [x for x in self._by_hash.get(content.digest, ()) if not self._is_turned(x, key)]
        files = self._files.get(content.digest, ())
        match = matches[0] if matches else self._images[files[0].image_id] if files else None
        decision = self._replacing(Decision(Kind.NEW), key, match)
        if (regions := self._regions(key, decision)) is None:
            return _NEEDS_WORKER

        meta = item.meta
        if source := decision.replaces:
            old = self._images[source.image_id]
            meta = merged(old.meta, meta) if decision.inherits else meta
            # It must neither take along nor leave behind the metadata of the image's other keys.
            mixed = not source.is_file and user_fields(old.meta) != user_fields(source.meta)
            decision = decision._replace(source=source, split=old.shared and mixed)
        meta = user_fields(meta)
        likeness = content.digest, content.checksum, regions, meta

        if not (self._stored.per_image_policy or decision.split):
            if image := self._shareable(key, matches, regions, meta):
                moved = bool(item.path) and self._is_absent(image.path) and self._show(image)
                return decision._replace(kind=Kind.COPIED, image_id=image.id, shown=moved)
            if likeness in self._added:
                return decision._replace(kind=Kind.COPIED, image_id=self._added[likeness])
        for image in sorted(matches, key=lambda x: x.regions != regions):
            undone = source is not None and image.former == source.id
            turned_up = item.modified is not None and image.modified == item.modified
            redraw = regions not in (0, image.regions)
            if image.retired and (undone or turned_up) and self._show(image):
                if redraw and not content.description:
                    return _NEEDS_WORKER
                return decision._replace(
                    kind=Kind.RESTORED, image_id=image.id, redraw=redraw, shown=not undone
                )
        if not content.description:
            return _NEEDS_WORKER
        self._new_images += 1
        if not decision.split:
            self._added[likeness] = -self._new_images
        kind = Kind.EDITED if decision.inherits else Kind.NEW
        return decision._replace(kind=kind, image_id=-self._new_images)

    def _shareable(
        self, key: str, matches: Sequence[ImageRow], regions: int, meta: str
    ) -> ImageRow | None:
        """Return a live image that a key may share, given its regions and its user's metadata."""
        item, content = self._batch[key]
        twins = [
            image
            for image in matches
            if not image.retired and (image.regions, user_fields(image.meta)) == (regions, meta)
        ]
        # A copy of a file also shares what was supplied or attached to that file.
        files = self._files.get(content.digest) or self._files.get(content.checksum or b"", [])
        originals = (
            self._images[file.image_id]
            for file in (files if item.is_file else ())
            if regions in (0, self._images[file.image_id].regions)
            and meta in ("{}", user_fields(file.meta))
            and self._may_be_copy(file, item, content)
        )
        return next((x for x in chain(originals, twins) if x.id not in self._altered), None)

    def _may_be_copy(self, file: SourceRow, item: Item, content: Content) -> bool:
        """Return whether a stored file has an item's picture, and came with no other metadata."""
        image = self._images[file.image_id]
        if user_fields(item.meta) not in ("{}", user_fields(file.meta)):
            return False
        if content.digest in (file.hash, image.hash):
            return not self._is_turned(image, item.key)
        # Two scans of blank pages may have one thumbnail, so that alone is not enough.
        related = self._is_absent(file.path) or name_of(file.key) == name_of(item.key)
        return related and has_picture(image, content)

    def _is_absent(self, path: str | None) -> bool:
        return self._stored.on_disk.get(path or "") in (OnDisk.DELETED, OnDisk.FOLDER_GONE)

    def _show(self, image: ImageRow) -> bool:
        """Claim an image for one key of the batch. Return False if another key has claimed it."""
        claimed = image.id in self._shown
        self._shown.add(image.id)
        return not claimed
