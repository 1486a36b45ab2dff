"""Store a batch of pictures: lock and read, decide what each one is, and write."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from psycopg.errors import ForeignKeyViolation

from blobsql import paths
from blobsql.library import identity, missing_files
from blobsql.library.identity import Batch, Decision, Kind, OnDisk, Stored
from blobsql.library.inputs import Content, Item, Origin
from blobsql.library.outcomes import Dropped, Outcome
from blobsql.model.meta_json import FILE_FIELDS, file_fields, merged, user_fields
from blobsql.model.recipe import Recipe
from blobsql.store import annotations, following, image_reads, image_writes, locks, sources
from blobsql.store.image_reads import ImageRow
from blobsql.store.session import Writer
from blobsql.store.sources import SourceRow

if TYPE_CHECKING:
    from blobsql.model.arrays import Floats

_SPARE_CANDIDATES = 64  # stored files to consider, beyond one for each file that may have moved


def store(
    session: Writer, collection: str, recipe: Recipe, pictures: Sequence[tuple[Item, Content]]
) -> tuple[list[Outcome | None], int]:
    """Store pictures in the caller's transaction.

    Return each one's outcome, or None if it can't be stored until a worker has processed it. Also
    return the number of images that were added or redrawn.
    """
    batch: dict[str, tuple[Item, Content]] = {}
    for item, content in pictures:
        if content.description and content.description.version != recipe.version:
            content = content._replace(description=None)  # the collection was refreshed meanwhile
        batch.setdefault(item.key, (item, content))  # a file may be given twice
    locks.lock_names(session, collection, [*batch, *{x.digest for _, x in pictures}])
    stored, refusals = _read(session, collection, batch)

    @cache
    def align(old: int, new: int | bytes) -> "Floats | None":
        from blobsql.pictures import alignment

        thumbnail = image_reads.thumbnail(session, new) if isinstance(new, int) else new
        return alignment.align(image_reads.thumbnail(session, old), thumbnail)

    allowed = {key: x for key, x in batch.items() if key not in refusals}
    decisions = identity.decide(allowed, stored, align)
    writer = _BatchWriter(session, collection, recipe, batch, stored, decisions)
    outcomes = writer.write() | {x: Outcome.failed(batch[x][0], why) for x, why in refusals.items()}

    def outcome(item: Item) -> Outcome | None:
        first = outcomes.get(item.key)
        if first is None or first.place == item.place:
            return first
        status = "failed" if first.failure else "unchanged"
        return Outcome(item.place, item.key, status, first.image_id, first.failure)

    return [outcome(item) for item, _ in pictures], writer.images_written


def _read(session: Writer, collection: str, batch: Batch) -> tuple[Stored, dict[str, str]]:
    """Lock and read what bears on a batch. Also return, by key, why some can't be written."""
    # A followed table's rows never share an image either: each is retired or hidden on its own.
    policy = image_reads.has_per_image_policy(session) or following.is_followed(session, collection)

    def read() -> tuple[tuple[list[SourceRow], list[SourceRow], dict[int, ImageRow]], set[int]]:
        keyed = sources.with_keys(session, collection, batch)
        images = image_reads.rows(session, {x.image_id for x in keyed})
        files, others = _matches(session, collection, batch, keyed, images, policy)
        images |= image_reads.rows(session, {*others, *(x.image_id for x in files)} - images.keys())
        return (keyed, files, images), {*images, *(x.image_id for x in keyed + files)}

    (keyed, files, images), locked = locks.read_locked(session, read)
    images = {number: image for number, image in images.items() if number in locked}
    counts = Counter(x.key for x in keyed if x.image_id in images)
    refusals = {
        x.key: "several images have this key: ingest it as its owner"
        if counts[x.key]
        else "a row-level policy keeps you from changing the image with this key"
        for x in keyed
        if counts[x.key] != 1
    }
    by_key = {x.key: x for x in keyed if x.image_id in images and x.key not in refusals}
    files = [x for x in files if x.image_id in images and x.key not in refusals]
    changed = {
        x.image_id
        for key, x in by_key.items()
        if batch[key][1].thumbnail or batch[key][1].digest != images[x.image_id].hash
    }
    annotated = frozenset(image_reads.annotated(session, changed))
    return Stored(by_key, files, images, annotated, _on_disk(files, images), policy), refusals


def _matches(
    session: Writer,
    collection: str,
    batch: Batch,
    keyed: Sequence[SourceRow],
    images: dict[int, ImageRow],
    policy: bool,
) -> tuple[list[SourceRow], list[int]]:
    """Return the stored files and other images that may match the batch's new contents."""
    before = {x.key: images[x.image_id] for x in keyed if x.image_id in images}
    new, metas = [], set()
    for key, (item, content) in batch.items():
        old = before.get(key)
        if old is None or old.hash != content.digest or (item.sidecars and content.thumbnail):
            new.append((item, content))
            inherited = merged(old.meta if old else "{}", item.meta)
            metas |= {user_fields(item.meta), user_fields(inherited)}
    if not new:
        return [], []
    hashes, times = {x.digest for _, x in new}, {x.modified for x, _ in new}
    others = image_reads.candidates(
        session, collection, hashes, () if policy else metas, (x.id for x in keyed), times
    )
    files = [(item, content) for item, content in new if item.is_file]
    if not files:
        return [], others
    counts = Counter(content.digest for _, content in files)
    checksums = {content.checksum for _, content in files if content.checksum}
    dated = {item.key: item.modified for item, _ in files}
    most = max(counts.values()) + _SPARE_CANDIDATES
    return sources.likely_files(session, collection, counts, checksums, dated, most), others


def _on_disk(files: Iterable[SourceRow], images: dict[int, ImageRow]) -> dict[str, OnDisk]:
    """Return, by path, what has become of the stored files that are no longer as they were."""
    states = {}
    for file in files:
        if missing_files.has_left(file, file.size or images[file.image_id].size):
            states[file.key] = OnDisk.OVERWRITTEN
    for path in {*states, *(image.path for image in images.values() if image.path)}:
        if paths.is_absent(path):
            folder_gone = paths.is_absent(os.path.dirname(path))
            states[path] = OnDisk.FOLDER_GONE if folder_gone else OnDisk.DELETED
    return states


def anchor(folder: str, origin: str | None) -> str:
    """Return `missing_files.anchor`, as it is stored, for a folder that was found in an origin."""
    root = origin if origin and Origin(origin).is_folder else None
    return paths.to_text(missing_files.anchor(folder, root and paths.to_local(root)))


class _BatchWriter:
    """Carries out a batch's decisions."""

    def __init__(
        self,
        session: Writer,
        collection: str,
        recipe: Recipe,
        batch: Batch,
        stored: Stored,
        decisions: dict[str, Decision],
    ) -> None:
        self._session, self._collection, self._recipe = session, collection, recipe
        self._batch, self._annotated, self._images = batch, stored.annotated, dict(stored.images)
        self._decisions = {k: x for k, x in decisions.items() if x.kind is not Kind.NEEDS_WORKER}
        self._failures: dict[str, str] = {}
        self._dropped: dict[str, list[Dropped]] = {}
        self._anchor = cache(anchor)
        self.images_written = 0

    def write(self) -> dict[str, Outcome]:
        """Write everything, and return the outcomes by key."""
        self._split_shared_images()
        self._redraw([key for key, decision in self._decisions.items() if decision.redraw])
        added = self._insert_images()
        self._write_sources()
        image_writes.insert_descriptions(self._session, self._recipe, added)
        self._write_metadata()
        self._write_annotations()
        self._update_images()
        self._carry_over_labels()
        return {key: self._outcome(key) for key in self._decisions}

    def _split_shared_images(self) -> None:
        splitting = {
            x.source.id: x.source for x in self._decisions.values() if x.split and x.source
        }
        if not splitting:
            return
        copies = image_writes.split(self._session, list(splitting.values()))
        self.images_written += len(copies)
        images = {*copies, *(x.image_id for x in splitting.values())}
        self._images |= image_reads.rows(self._session, images)
        now = {x.id: x for x in sources.of_images(self._session, images)}
        for key, decision in self._decisions.items():
            if decision.split and decision.source:
                source = now[decision.source.id]
                if decision.kind in (Kind.SAME, Kind.MOVED):
                    self._decisions[key] = decision._replace(
                        source=source, image_id=source.image_id
                    )
                else:
                    self._decisions[key] = decision._replace(source=source, replaces=source)

    def _redraw(self, keys: list[str]) -> None:
        """Replace images' regions. One fails alone if a user's table refers to a blob that goes."""
        if not keys:
            return
        from blobsql.library import region_matching

        images = {self._decisions[key].image_id: key for key in keys}
        redrawn, dropped = {}, {}
        for image, old in image_reads.blob_rows(self._session, images).items():
            content = self._batch[images[image]][1]
            assert content.description
            blobs = content.description.blobs
            pairs = region_matching.same_regions(old, list(map(region_matching.row_of, blobs)))
            kept = tuple(
                replace(x, id=pairs[n].id) if n in pairs else x for n, x in enumerate(blobs)
            )
            redrawn[image] = content.regions, content.description._replace(blobs=kept)
            ids = {blob.id for blob in kept}
            dropped[images[image]] = [x for x in old if x.id not in ids and x.was_updated]
        try:
            with self._session.transaction():
                image_writes.redraw(self._session, self._recipe, redrawn)
        except ForeignKeyViolation as error:
            if len(keys) == 1:
                table = error.diag.table_name
                self._failures[keys[0]] = f'table "{table}" refers to a region that it has lost'
            else:
                for key in keys:
                    self._redraw([key])
            return
        self.images_written += len(redrawn)
        for key, rows in dropped.items():
            self._drop_blobs(key, rows, "is not among the new regions")

    def _insert_images(self) -> dict[tuple[int, int], image_writes.Description]:
        """Insert the new images' rows, and return their descriptions by id and shard."""
        uses = Counter(decision.image_id for decision in self._decisions.values())
        rows, descriptions = [], []
        for key, decision in self._decisions.items():
            if decision.kind in (Kind.EDITED, Kind.NEW):
                item, content = self._batch[key]
                assert content.description
                file = item.regions and item.regions.file
                descriptions.append(
                    content.description._replace(
                        annotation_file=file.id if file else None, record=content.record
                    )
                )
                rows.append(
                    image_writes.NewImage(
                        collection=self._collection,
                        size=content.size,
                        hash=content.digest,
                        regions=content.regions,
                        key=key,
                        path=item.path,
                        meta=merged(content.meta, self._inherited(decision), item.meta),
                        file_meta=file_fields(merged(content.meta, item.meta)),
                        width=content.width,
                        height=content.height,
                        shared=uses[decision.image_id] > 1,
                    )
                )
        inserted = image_writes.insert_images(self._session, rows)
        self.images_written += len(inserted)
        for key, decision in self._decisions.items():
            if decision.image_id < 0:
                image, _ = inserted[-decision.image_id - 1]
                self._decisions[key] = decision._replace(image_id=image)
        return dict(zip(inserted, descriptions, strict=True))

    def _inherited(self, decision: Decision) -> str:
        """Return the metadata that a picture takes from the one that it replaces."""
        if not (decision.inherits and decision.replaces):
            return "{}"
        old = self._images[decision.replaces.image_id]
        return merged(old.meta, identity.corrections(old, decision.replaces))

    def _write_sources(self) -> None:
        old = {y.id: y for x in self._decisions.values() for y in (x.source, x.replaces) if y}
        sources.delete(self._session, list(old.values()))
        sources.put(self._session, list(map(self._source_row, self._decisions)))

    def _source_row(self, key: str) -> SourceRow:
        decision, (item, content) = self._decisions[key], self._batch[key]
        image = self._images.get(decision.image_id)
        own_bytes = image is not None and image.hash != content.digest
        folder = os.path.dirname(item.data) if item.modified else None
        return SourceRow(
            id=decision.source.id if decision.source else 0,
            image_id=decision.image_id,
            collection=self._collection,
            key=key,
            path=item.path,
            stamp=~item.stamp if key in self._failures else item.stamp,  # so that it is tried again
            modified=item.modified,
            origin=item.origin,
            anchor=folder and self._anchor(folder, item.origin),
            meta=item.meta,
            attached=self._attached(item, decision),
            hash=content.digest if own_bytes else None,
            size=content.size if own_bytes else None,
        )

    def _attached(self, item: Item, decision: Decision) -> str:
        """Return a source's `attached`: metadata that belongs to it, but that it doesn't give."""
        source = decision.source
        if decision.kind is Kind.MOVED and decision.inherits:
            return self._inherited(decision)
        if source is None or (source is decision.replaces and not decision.inherits):
            return "{}"
        given, before = json.loads(item.meta), json.loads(source.meta)
        if given == before:
            return source.attached
        if item.sidecars:  # what they said before is replaced
            before = json.loads(user_fields(source.meta))
        kept = before | json.loads(source.attached)
        return json.dumps({x: kept[x] for x in kept if x not in given}, ensure_ascii=False)

    def _write_metadata(self) -> None:
        """Update the metadata of the images that were stored already."""
        added, reread, common = [], {}, {}
        replaced: list[tuple[int, str]] = []
        for key, decision in self._decisions.items():
            (item, content), image, source = self._batch[key], decision.image_id, decision.source
            given = item.meta
            if decision.kind in (Kind.SAME, Kind.MOVED) and source:
                if json.loads(given) == json.loads(source.meta):
                    given = "{}"  # or it would undo what has been attached since
                if decision.inherits:
                    added.append((image, merged(self._inherited(decision), source.meta)))
                if content.thumbnail:
                    reread[image] = self._file_metadata(key, source)
                    given = user_fields(given) if item.sidecars else given
                added.append((image, given))
            elif decision.kind is Kind.COPIED:
                added.append((image, file_fields(given)))
                if decision.shown and content.thumbnail:
                    reread[image] = self._file_metadata(key, None)
                # Its metadata equals the image's, so each of the image's sources now owns that.
                meta = user_fields(merged(self._inherited(decision), given))
                if meta != "{}" and (image not in self._images or meta == self._user_meta(image)):
                    common[image] = meta
            elif decision.kind is Kind.RESTORED:
                undone = decision.inherits and not decision.shown
                target = replaced if undone else added
                target.append((image, merged(self._inherited(decision) if undone else "{}", given)))
        image_writes.set_file_meta(self._session, reread)
        image_writes.add_meta(self._session, replaced, replace_user_fields=True)
        image_writes.add_meta(self._session, [x for x in added if x[1] != "{}"])
        sources.record_shared_meta(self._session, common)

    def _write_annotations(self) -> None:
        """Store annotation files' headers, and the records of images that were stored already."""
        files, records, hashes = set(), {}, {}
        for key, decision in self._decisions.items():
            (item, content), image = self._batch[key], decision.image_id
            if not item.regions or key in self._failures:
                continue
            if file := item.regions.file:
                files.add(file)
            if image in self._images and (file or decision.redraw):
                records[image] = file.id if file else None, content.record
            if content.same_as:
                hashes[image] = content.regions
            for reason in content.rejected:
                self._drop(key, None, reason)
        annotations.update(self._session, records)
        image_writes.set_region_hashes(self._session, hashes)
        annotations.add_files(self._session, files)
        if records:
            annotations.delete_unused_files(self._session)

    def _user_meta(self, image: int) -> str:
        return user_fields(self._images[image].meta)

    def _file_metadata(self, key: str, source: SourceRow | None) -> tuple[str, str]:
        """Return an image's file fields after its file was read again, and what the file says.

        The file's values replace those that it gave before. A user's corrections stay.
        """
        (item, content), image = self._batch[key], self._images[self._decisions[key].image_id]
        says = file_fields(merged(content.meta, item.meta))
        fields, current = json.loads(says), json.loads(image.file_fields)
        given = json.loads(source.meta) if source else {}
        if not item.sidecars:  # what a caller or a deleted sidecar gave is not the file's to undo
            earlier = given | (json.loads(source.attached) if source else {})
            fields |= {name: current[name] for name in earlier.keys() & current.keys()}
        fields |= json.loads(identity.corrections(image, source))
        # Earlier formats didn't record what the file said, so any stored value may be a correction.
        for name in FILE_FIELDS if image.file_meta is None else ():
            if current.get(name) in (None, given.get(name)):
                continue
            if fields.setdefault(name, current[name]) != current[name]:
                was = json.dumps(current[name], ensure_ascii=False)
                self._drop(key, None, f"{name} was {was}, but its file now says otherwise")
        return json.dumps(fields, ensure_ascii=False), says

    def _update_images(self) -> None:
        """Update each image that gained or lost a source. One that has none left is retired."""
        gained: dict[int, str | None] = {}
        left, heirs = [], {}
        for key, decision in self._decisions.items():
            if decision.shown or decision.kind is Kind.RESTORED:
                gained[decision.image_id] = key if self._batch[key][0].path else None
            elif decision.kind is Kind.COPIED and decision.image_id in self._images:
                gained.setdefault(decision.image_id, None)
            elif decision.kind is Kind.SAME and self._images[decision.image_id].retired:
                gained.setdefault(decision.image_id, None)  # a followed row's picture is back
            if decision.replaces:
                left.append(decision.replaces)
                if decision.kind is Kind.MOVED and decision.source:
                    heirs[decision.replaces.id] = decision.source.id
        image_writes.sync_with_sources(self._session, left, gained)
        image_writes.transfer_versions(self._session, heirs)

    def _carry_over_labels(self) -> None:
        """Copy labels from replaced pictures to their edits, and note those that don't fit."""
        for key, decision in self._decisions.items():
            if not decision.replaces:
                continue
            old, item = self._images[decision.replaces.image_id], self._batch[key][0]
            if not (old.id in self._annotated or decision.split):
                continue
            from blobsql.library import region_matching

            lost = region_matching.carry_over(
                self._session,
                old.id,
                decision.image_id,
                decision.transform,
                overwrite=decision.kind not in (Kind.MOVED, Kind.COPIED),
            )
            unrelated = decision.transform is None
            why = "belongs to the picture that this one replaced" if unrelated else "no longer fits"
            self._drop_blobs(key, [x for x in lost if x.was_updated or not item.regions], why)

    def _drop_blobs(self, key: str, blobs: Iterable[image_reads.BlobRow], why: str) -> None:
        for blob in blobs:
            name = blob.label or blob.key
            self._drop(key, blob.id, f'b{blob.id} "{name}" {why}' if name else f"b{blob.id} {why}")

    def _drop(self, key: str, blob: int | None, reason: str) -> None:
        path = self._batch[key][0].path or key
        self._dropped.setdefault(key, []).append(Dropped(path, blob, reason))

    def _outcome(self, key: str) -> Outcome:
        decision, (item, content) = self._decisions[key], self._batch[key]
        if key in self._failures:
            return Outcome.failed(item, self._failures[key])
        if decision.kind in (Kind.EDITED, Kind.NEW):
            status = "added"
        elif decision.redraw:
            status = "changed"
        else:
            status = "moved" if decision.shown and item.path else "unchanged"
        return Outcome(
            item.place,
            key,
            status,
            decision.image_id,
            later_pages=content.later_pages if content.description else 0,
            dropped=tuple(self._dropped.get(key, ())),
        )
