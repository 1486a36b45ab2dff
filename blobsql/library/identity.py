"""Decide which image each arriving source has: the same, a moved one, a shared one or a new one.

Sources share an image only while their content, regions and metadata are the same, and never where
a policy could tell them apart. Metadata stays with a file that moves, and passes on to an edit.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from psycopg.errors import ForeignKeyViolation

from blobsql import paths
from blobsql.library import moves
from blobsql.model import meta_json
from blobsql.model.meta_json import merged, user_fields
from blobsql.model.recipe import Recipe
from blobsql.store import image_reads, image_writes, locks, sources
from blobsql.store.image_reads import ImageRow
from blobsql.store.image_writes import Arrival, Described, NewImage
from blobsql.store.session import Writer
from blobsql.store.sources import SourceRow

_SPARE_CANDIDATES = 64  # old paths to look at, beyond one for each file that may have moved


class Filed(NamedTuple):
    """An arrival's status ("added", "changed", "moved" or "unchanged") and its image."""

    status: str
    image_id: int


# Text is the reason for a failure, and None asks for the arrival again, with its description.
Verdict: TypeAlias = Filed | str | None
_Likeness: TypeAlias = tuple[bytes, int, str]  # content, regions and the user's metadata


def store(
    session: Writer, collection: str, recipe: Recipe, arrivals: Sequence[Arrival]
) -> tuple[list[Verdict], list[int]]:
    """Store arrivals in the caller's transaction. Also return the images that need indexing."""
    firsts = {x.source.key: x for x in reversed(arrivals)}
    filing = _Filing(
        session, collection, recipe, [x for x in arrivals if firsts[x.source.key] is x]
    )
    verdicts = filing.run() if arrivals else {}

    def verdict(arrival: Arrival) -> Verdict:
        found = verdicts[arrival.source.key]
        if isinstance(found, Filed) and firsts[arrival.source.key] is not arrival:
            return found._replace(status="unchanged")
        return found

    return list(map(verdict, arrivals)), filing.to_index


class _Filing:
    """One batch, whose keys all differ. Until it is inserted, new image n has the id −n."""

    def __init__(
        self, session: Writer, collection: str, recipe: Recipe, arrivals: list[Arrival]
    ) -> None:
        self._session, self._collection, self._recipe = session, collection, recipe
        self._arrivals = {x.source.key: x for x in arrivals}
        self._verdicts: dict[str, Verdict] = {}
        self._moved: set[str] = set()
        self._new: list[tuple[NewImage, Described]] = []
        self._additions: list[tuple[int, str]] = []  # to images' metadata
        self._revivals: list[tuple[int, str]] = []  # retired images, with all their users' metadata
        self._shown: dict[int, str | None] = {}  # images that gain a source, and any key to show
        self._common: dict[int, str] = {}  # the metadata by which images came to be shared
        self.to_index: list[int] = []

    def run(self) -> dict[str, Verdict]:
        digests = {x.content.digest for x in self._arrivals.values()}
        locks.lock_names(self._session, self._collection, [*self._arrivals, *digests])
        self._apart = image_reads.has_per_image_policy(self._session)
        self._look()
        new = [x for x in self._arrivals.values() if not self._stays(x)]
        if pairs := moves.find(new, self._arrivals, self._files, self._images, self._apart):
            moves.follow(self._session, pairs, self._held, self._images)
            self._moved = {key for _, key in pairs}
            self._look()
        if parted := image_writes.split(
            self._session, [x for x in self._held.values() if self._parts(x)]
        ):
            self.to_index += parted
            self._look()
        self._place_others(altered=self._keep())
        self._write()
        return self._verdicts

    def _look(self) -> None:
        """Lock and read what is stored of the batch's keys and contents."""
        (held, files, images), mine = locks.read_locked(self._session, self._read)
        self._images = {number: image for number, image in images.items() if number in mine}
        self._files = [x for x in files if x.image_id in mine]
        self._held = {x.key: x for x in held if x.image_id in mine}
        counts = Counter(x.key for x in held if x.image_id in mine)
        for source in held:
            if counts[source.key] != 1 and source.key in self._arrivals:
                del self._arrivals[source.key]
                self._held.pop(source.key, None)
                self._verdicts[source.key] = (
                    "several images have this key: ingest it as its owner"
                    if counts[source.key]
                    else "a row-level policy keeps you from changing the image with this key"
                )

    def _read(
        self,
    ) -> tuple[tuple[list[SourceRow], list[SourceRow], dict[int, ImageRow]], Iterable[int]]:
        session, collection = self._session, self._collection
        held = sources.with_keys(session, collection, self._arrivals)
        images = image_reads.rows(session, {x.image_id for x in held})
        before = {x.key: images[x.image_id] for x in held if x.image_id in images}
        others, metas = [], set()
        for key, arrival in self._arrivals.items():
            if key not in before or before[key].hash != arrival.content.digest:
                others.append(arrival)
                inherited = before[key].meta if key in before else "{}"
                metas |= {
                    user_fields(arrival.source.meta),
                    user_fields(merged(inherited, arrival.source.meta)),
                }
        hashes, times = {x.content.digest for x in others}, {x.source.modified for x in others}
        alike = hashes and image_reads.alike(
            session, collection, hashes, () if self._apart else metas, (x.id for x in held), times
        )
        files: list[SourceRow] = []
        if counts := Counter(x.content.digest for x in others if x.source.is_file):
            dated = {x.source.key: x.source.modified for x in others if x.source.is_file}
            most = max(counts.values()) + _SPARE_CANDIDATES
            files = sources.likely_files(session, collection, counts, dated, most)
        images |= image_reads.rows(session, {*alike, *(x.image_id for x in files)} - images.keys())
        return (held, files, images), {*images, *(x.image_id for x in held + files)}

    def _before(self, arrival: Arrival) -> ImageRow | None:
        """Return the image that an arrival's key has had until now."""
        held = self._held.get(arrival.source.key)
        return self._images[held.image_id] if held else None

    def _stays(self, arrival: Arrival) -> bool:
        before = self._before(arrival)
        return before is not None and before.hash == arrival.content.digest

    def _parts(self, held: SourceRow) -> bool:
        """Return whether a source needs an image of its own, before what is to happen to it."""
        image, arrival = self._images[held.image_id], self._arrivals[held.key]
        if not image.shared:
            return False
        if not self._stays(arrival):  # it must neither take nor leave another key's metadata
            return not held.is_file and user_fields(image.meta) != user_fields(held.meta)
        given = user_fields(arrival.source.meta)
        differs = given not in ("{}", user_fields(held.meta))
        return differs or arrival.regions not in (0, image.regions)

    def _keep(self) -> set[int]:
        """Settle the arrivals whose key keeps its content, and return the images that alter."""
        redrawn: dict[str, tuple[int, Described]] = {}
        for key, arrival in self._arrivals.items():
            if not self._stays(arrival):
                continue
            held, image = self._held[key], self._images[self._held[key].image_id]
            moved = key in self._moved or (arrival.source.path or held.path) != held.path
            self._verdicts[key] = Filed("moved" if moved else "unchanged", image.id)
            if arrival.regions not in (0, image.regions):
                self._verdicts[key] = arrival.content.described and Filed("changed", image.id)
                if arrival.content.described:
                    redrawn[key] = arrival.regions, arrival.content.described
        self._redraw(redrawn)

        altered = {self._held[key].image_id for key in redrawn}
        for key, verdict in self._verdicts.items():
            if isinstance(verdict, Filed):
                held, source = self._held[key], self._arrivals[key].source
                if source.path != held.path:
                    self._shown[held.image_id] = key if source.path else None
                if source.meta != "{}" and json.loads(source.meta) != json.loads(held.meta):
                    self._additions.append((held.image_id, source.meta))
                    altered.add(held.image_id)
        return altered

    def _redraw(self, redrawn: dict[str, tuple[int, Described]]) -> None:
        """Replace images' regions. One whose lost blob a user's table refers to fails alone."""
        images = {self._held[key].image_id: regions for key, regions in redrawn.items()}
        if not images:
            return
        try:
            with self._session.transaction():
                image_writes.redraw(self._session, self._recipe, images)
            self.to_index += images
        except ForeignKeyViolation as error:
            for key, regions in redrawn.items():
                if len(redrawn) > 1:
                    self._redraw({key: regions})
                else:
                    table = error.diag.table_name
                    self._verdicts[key] = f'table "{table}" refers to a region that it has lost'

    def _place_others(self, altered: set[int]) -> None:
        """Settle the arrivals whose key is new, or has new content."""
        twins: dict[_Likeness, int] = {}
        copies: dict[_Likeness, int] = {}  # for a file, what was attached since makes no difference
        retired: dict[bytes, list[ImageRow]] = {}
        for image in self._images.values():
            if image.retired:
                retired.setdefault(image.hash, []).append(image)
            elif image.id not in altered:
                twins.setdefault((image.hash, image.regions, user_fields(image.meta)), image.id)
        for held in self._files:
            if (image := self._images[held.image_id]).id not in altered:
                copies.setdefault((image.hash, image.regions, user_fields(held.meta)), image.id)

        for key, arrival in self._arrivals.items():
            if key in self._verdicts:
                continue
            source, content, regions = arrival
            meta = merged(self._inherited(arrival), source.meta)
            likeness = content.digest, regions, user_fields(meta)
            twin = twins.get(likeness) or (copies.get(likeness) if source.is_file else None)
            if twin and not self._apart:
                self._verdicts[key] = self._join(arrival, twin)
                if twin == twins.get(likeness) and user_fields(meta) != "{}":
                    self._common[twin] = user_fields(meta)
            elif verdict := self._revive(arrival, meta, retired.get(content.digest, [])):
                self._verdicts[key] = verdict
            elif described := content.described:
                own = meta_json.file_fields(described.meta)
                facts = key, source.path, merged(own, meta), described.width, described.height
                new = NewImage(self._collection, content.size, content.digest, regions, *facts)
                self._new.append((new, described))
                twins[likeness] = -len(self._new)
                self._verdicts[key] = Filed("added", -len(self._new))
            else:
                self._verdicts[key] = None

    def _inherited(self, arrival: Arrival) -> str:
        """Return the metadata that passes on to a key's new content, if that is an edit."""
        if (before := self._before(arrival)) is None:
            return "{}"
        if (described := arrival.content.described) and arrival.source.is_file:
            taken = json.loads(merged(described.meta, arrival.source.meta)).get("taken")
            # Another photo has taken the file's name, unless only the date was corrected.
            if moves.taken_apart(before.taken, taken) and not image_reads.shows(
                self._session, before.id, described.thumbnail
            ):
                return "{}"
        return before.meta

    def _join(self, arrival: Arrival, number: int) -> Filed:
        source, image = arrival.source, self._images.get(number)
        if (tags := meta_json.file_fields(source.meta)) != "{}":
            self._additions.append((number, tags))
        if image is None:
            new, described = self._new[-number - 1]
            self._new[-number - 1] = new._replace(shared=True), described
            return Filed("unchanged", number)
        if (
            source.path
            and image.path
            and not self._shown.get(number)
            and paths.is_absent(image.path)
        ):
            self._shown[number] = source.key
            return Filed("moved", number)
        self._shown.setdefault(number, None)
        return Filed("unchanged", number)

    def _revive(self, arrival: Arrival, meta: str, retired: list[ImageRow]) -> Filed | None:
        """Bring back a retired image, if an edit was undone or its own file has turned up."""
        source, held = arrival.source, self._held.get(arrival.source.key)
        for image in retired:
            if arrival.regions not in (0, image.regions):
                continue
            unclaimed = image.former is None and not self._apart  # as format 1 left some
            if held and (image.former == held.id or unclaimed):
                self._revivals.append((image.id, meta))
                status = "unchanged"
            elif source.modified and source.modified == image.modified:
                self._additions.append((image.id, source.meta))
                status = "moved"
            else:
                continue
            retired.remove(image)
            self._shown[image.id] = source.key
            return Filed(status, image.id)
        return None

    def _write(self) -> None:
        session = self._session
        owners = image_writes.begin(session, [image for image, _ in self._new])
        ids = {-place: image for place, (image, _) in enumerate(owners, 1)}
        written, replaced = [], []
        for key, verdict in self._verdicts.items():
            if isinstance(verdict, Filed):
                image = ids.get(verdict.image_id, verdict.image_id)
                self._verdicts[key] = Filed(verdict.status, image)
                source = self._arrivals[key].source._replace(image_id=image)
                if held := self._held.get(key):
                    replaced.append(held)
                    source = _succeeding(held, source)
                written.append(source)
        sources.delete(session, replaced)
        sources.put(session, written)
        described = (described for _, described in self._new)
        image_writes.finish(session, self._recipe, dict(zip(owners, described, strict=True)))
        self.to_index += ids.values()

        image_writes.add_meta(session, self._revivals, anew=True)
        image_writes.add_meta(session, [(ids.get(image, image), x) for image, x in self._additions])
        sources.share(session, {ids.get(image, image): x for image, x in self._common.items()})
        now = {x.id: x.image_id for x in written}
        image_writes.sync_with_sources(
            session, [x for x in replaced if now[x.id] != x.image_id], self._shown
        )


def _succeeding(held: SourceRow, source: SourceRow) -> SourceRow:
    """Return a source as it replaces the stored one of its key."""
    given, before = json.loads(source.meta), json.loads(held.meta)
    if given == before:
        return source._replace(id=held.id, attached=held.attached)
    # Its image keeps the metadata that it no longer gives, which therefore stays its own.
    kept = {
        name: x for name, x in (before | json.loads(held.attached)).items() if name not in given
    }
    return source._replace(id=held.id, attached=json.dumps(kept, ensure_ascii=False))
