"""Recognise the files that have moved or been renamed, and rename their sources."""

from collections.abc import Mapping, Sequence

from blobsql.library import missing_files
from blobsql.model.meta_json import merged, user_fields
from blobsql.store import image_writes, sources
from blobsql.store.image_reads import ImageRow
from blobsql.store.image_writes import Arrival
from blobsql.store.session import Writer
from blobsql.store.sources import SourceRow


def find(
    new: Sequence[Arrival],
    batch: Mapping[str, Arrival],
    files: Sequence[SourceRow],
    images: Mapping[int, ImageRow],
    apart: bool,
) -> list[tuple[SourceRow, str]]:
    """Pair stored `files` that have left their paths with the keys where their content is `new`.

    Where a policy keeps images `apart`, only a file with the same modification time counts.
    """
    sizes = {x.content.digest: x.content.size for x in batch.values()}
    vacated: dict[bytes, dict[int | None, list[SourceRow]]] = {}
    for old in files:
        digest, there = images[old.image_id].hash, batch.get(old.key)
        if (
            there.content.digest != digest
            if there
            else missing_files.has_left(old, sizes.get(digest))
        ):
            vacated.setdefault(digest, {}).setdefault(old.modified, []).append(old)
    pairs, undated = [], []
    for source, content, _ in new:
        if (places := vacated.get(content.digest)) and source.is_file and source.modified:
            if same_time := places.get(source.modified):
                pairs.append((same_time.pop(0), source.key))
            elif not apart:
                undated.append((source, content.digest))
    # Some tools move a file without its time. But if its old folder is gone too, this may be a copy
    # of an unplugged disk.
    deleted: dict[tuple[bytes, str], list[SourceRow]] = {}
    for digest in {digest for _, digest in undated}:
        for old in (x for same_time in vacated[digest].values() for x in same_time):
            if missing_files.left_its_folder(old):
                deleted.setdefault((digest, user_fields(old.meta)), []).append(old)
    for source, digest in undated:
        if olds := deleted.get((digest, user_fields(source.meta))):
            pairs.append((olds.pop(0), source.key))
    return pairs


def follow(
    session: Writer,
    pairs: Sequence[tuple[SourceRow, str]],
    held: Mapping[str, SourceRow],
    images: Mapping[int, ImageRow],
) -> None:
    """Give sources their new keys. `held` are the sources that have had those keys until now."""
    leaving = {old.id for old, _ in pairs}
    renamed, replaced, inherited = [], {}, []
    for old, key in pairs:
        if (under := held.get(key)) and under.id not in leaving:
            # Renamed over another file, as an export is over its original.
            replaced[under] = old.id
            image, original = images[old.image_id], images[under.image_id]
            bare = user_fields(image.meta) == user_fields(old.meta)
            if bare and not taken_apart(original.taken, image.taken):
                inherited.append((image.id, merged(original.meta, image.meta)))
                old = old._replace(attached=original.meta)
        renamed.append(old._replace(key=key, path=key))
    sources.delete(session, [*renamed, *replaced])
    sources.put(session, renamed)
    image_writes.add_meta(session, inherited)
    image_writes.sync_with_sources(session, replaced, {x.image_id: x.key for x in renamed})
    image_writes.pass_versions(session, {x.id: heir for x, heir in replaced.items()})


def taken_apart(one: str | None, other: str | None) -> bool:
    """Return whether two photos are known to have been taken at different seconds."""
    return bool(one and other and str(one)[:19] != str(other)[:19])
