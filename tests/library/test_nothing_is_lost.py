"""A stateful test: whatever happens to a folder and a table, only what a user removes is lost.

The model knows each photo's id, metadata, regions and labels, and is compared with the database
after every ingest. Files change on disk between ingests, so one ingest may meet several changes.
"""

import io
import json
import os
import shutil
from dataclasses import dataclass, field
from itertools import count

import psycopg
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from PIL import Image

import blobsql
import paintings
from blobsql import Region, Source

SELECT = "SELECT key, photo FROM product"
REGIONS = [
    Region((0.1, 0.1, 0.5, 0.6), label="cow", key="a"),
    Region((0.5, 0.4, 0.9, 0.9), label="person"),
    Region((0.5, 0.4, 0.9, 0.9), label="rider"),
]
picks = st.integers(0, 5)


@dataclass(eq=False)
class Photo:
    """What must be true of one picture's image. Copies of a file have the same Photo."""

    seed: int
    edits: int = 0
    image_id: int | None = None  # None while any id would be right
    supplied: bool = False
    labels: list[str] = field(default_factory=list)
    meta: dict = field(default_factory=dict)

    def encoded(self, stars=0):
        exif, file = Image.Exif(), io.BytesIO()
        exif[0x4746] = stars
        picture = Image.fromarray(paintings.paint(self.seed, (48, 32)))
        picture.point(lambda x: x * 0.95**self.edits).save(file, "PNG", exif=exif.tobytes())
        return file.getvalue()


def test_no_sequence_loses_what_the_user_did_not_remove(db, sql, url, tmp_path):
    numbers = count(1)
    sql("CREATE TABLE product (key text PRIMARY KEY, photo text)")

    class Machine(RuleBasedStateMachine):
        @initialize()
        def start(self):
            self.db = db.collection(f"c{next(numbers)}")
            self.root = paintings.write(tmp_path / self.db.name / "library", [])
            self.mount = paintings.write(tmp_path / self.db.name / "mount", [])
            self.photos = {}  # by the key of each file and row that exists
            self.changed = set()  # the photos whose files have changed since the last ingest
            self.steps = 0
            self.names = {}  # taught names, with what they found
            sql("TRUNCATE product")
            for _ in range(2):
                self.add_file()
                self.add_row()
            self.ingest(prune=False)
            for pick in range(4):
                self.label(pick)
                self.attach(pick)
            self.supply_regions(0, 3)

        def write(self, path, data):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(data)
            os.utime(path, (now := 10**9 + next(numbers), now))

        @invariant()
        def count_step(self):
            self.steps += 1  # which varies the picks, since Hypothesis favours 0

        def pick(self, number, files_only=False):
            keys = [key for key in self.photos if key.startswith("/") or not files_only]
            key = keys[(number + self.steps) % len(keys)]
            return key, self.photos[key], self.root / key if key[0] == "/" else self.mount / key

        def pick_stored(self, number, files_only=False):
            """Pick a photo, and ingest first if the database doesn't yet know its latest state."""
            if self.pick(number, files_only)[1] in self.changed:
                self.ingest(prune=True)
            return self.pick(number, files_only)

        def new_path(self):
            return self.root / f"album{next(numbers) % 2}" / f"{next(numbers)}.png"

        # Files and rows

        @rule()
        def add_file(self):
            self.photos[str(path := self.new_path())] = photo = Photo(next(numbers))
            self.write(path, photo.encoded())
            self.changed.add(photo)

        @rule()
        def add_row(self):
            self.photos[key := f"row{next(numbers)}.png"] = photo = Photo(next(numbers))
            self.write(self.mount / key, photo.encoded())
            sql("INSERT INTO product VALUES (%s, %s)", key, str(self.mount / key))
            self.changed.add(photo)

        @rule(pick=picks)
        def rate(self, pick):
            _, photo, path = self.pick(pick)
            if self.copies(photo) > 1:  # a copy is known by its bytes until it has been ingested
                self.pick_stored(pick)
            self.write(path, photo.encoded(stars=next(numbers) % 1000))
            self.changed.add(photo)

        @rule(pick=picks, keep_time=st.booleans())
        def move(self, pick, keep_time):
            key, photo, path = self.pick(pick, files_only=True)
            if photo.image_id is None or self.copies(photo) > 1:
                self.pick_stored(pick, files_only=True)
            target = self.new_path()
            self.write(target, path.read_bytes())
            path.replace(target) if keep_time else path.unlink()
            self.photos[str(target)] = self.photos.pop(key)
            self.changed.add(photo)

        @rule(pick=picks)
        def copy(self, pick):
            _, photo, path = self.pick_stored(pick, files_only=True)
            self.write(target := self.new_path(), path.read_bytes())
            self.photos[str(target)] = photo
            self.changed.add(photo)

        @rule()
        def copy_an_album_and_delete_the_original(self):
            old, new = self.root / "album0", self.root / f"copy{next(numbers)}"
            if inside := [key for key in self.photos if key.startswith(str(old))]:
                self.ingest(prune=True)
                shutil.copytree(old, new, copy_function=shutil.copy)
                shutil.rmtree(old)
                for key in inside:
                    self.photos[key.replace(str(old), str(new))] = photo = self.photos.pop(key)
                    self.changed.add(photo)

        @rule(pick=picks, unrelated=st.booleans())
        def edit_or_replace(self, pick, unrelated):
            key, old, path = self.pick_stored(pick)
            if unrelated:  # a row keeps its metadata, whatever its picture
                new = Photo(next(numbers), meta={} if key[0] == "/" else dict(old.meta))
            else:
                edits = max(x.edits for x in self.photos.values()) + 1
                new = Photo(old.seed, edits, None, old.supplied, [*old.labels], dict(old.meta))
            self.write(path, new.encoded())
            self.photos[key] = new
            self.changed |= {old, new}

        @precondition(lambda self: sum(key[0] == "/" for key in self.photos) > 2)
        @rule(pick=picks)
        def delete_file(self, pick):
            key, photo, path = self.pick_stored(pick, files_only=True)
            path.unlink()
            del self.photos[key]
            self.changed.add(photo)

        def copies(self, photo):
            return sum(x is photo for x in self.photos.values())

        # The user's work

        @rule(pick=picks)
        def label(self, pick):
            _, photo, _ = self.pick_stored(pick)
            blobs, name = self.db.image(photo.image_id).blobs, f"label {next(numbers)}"
            blob = blobs[pick % len(blobs)]
            self.db.set_labels({blob.id: name})
            photo.labels = [x for x in photo.labels if x != blob.label] + [name]

        @rule(pick=picks)
        def attach(self, pick):
            _, photo, _ = self.pick_stored(pick)
            photo.meta[f"note{pick}"] = next(numbers)
            self.db.attach({photo.image_id: photo.meta})

        @rule(pick=picks, how_many=st.integers(1, 3))
        def supply_regions(self, pick, how_many):
            _, photo, path = self.pick_stored(pick, files_only=True)
            if self.copies(photo) == 1 and not photo.supplied:
                report = self.db.ingest(Source(path, regions=REGIONS[:how_many]))
                assert len(report.dropped) == len(photo.labels)  # those of the segmenter's blobs
                photo.supplied, photo.labels = True, [x.label for x in REGIONS[:how_many]]

        @rule(pick=picks)
        def teach(self, pick):
            _, photo, _ = self.pick_stored(pick)
            name = f"name{next(numbers)}"
            self.db.teach(name, [self.db.image(photo.image_id).blobs[0].id])
            self.names[name] = self.learned(name)

        def learned(self, name):
            return sql("SELECT blob, learned FROM blobsql.examples WHERE name = %s", name)

        # Ingests

        @rule(pick=picks)
        def ingest_with_an_unreadable_file_and_rows(self, pick):
            self.ingest(prune=True)
            _, _, path = self.pick(pick, files_only=True)
            data = path.read_bytes()
            path.write_bytes(data[:40])
            sql(
                "UPDATE product SET photo = '/elsewhere' || photo WHERE key > 'row' || %s",
                str(pick),
            )
            assert self.ingest_both(prune=True)[0].failed
            self.check()
            self.write(path, data)
            sql("UPDATE product SET photo = replace(photo, '/elsewhere', '')")

        @rule(prune=st.booleans())
        def ingest(self, prune):
            for report in self.ingest_both(prune):
                assert not report.failed
                for dropped in report.dropped:
                    self.accept(dropped)
            self.changed.clear()
            self.check()
            if prune:
                stored = "SELECT key FROM blobsql.sources WHERE collection = %s"
                assert {key for (key,) in sql(stored, self.db.name)} == self.photos.keys()
            else:  # the sources of deleted files are still stored
                self.changed |= set(self.photos.values())

        def ingest_both(self, prune):
            rows = blobsql.from_sql(table, SELECT)
            return [self.db.ingest(x, prune=prune) for x in (self.root, rows)]

        def accept(self, dropped):
            """Only a segmenter's blob may fail to fit an edit, and it stays on the old image."""
            photo = self.photos.get(dropped.path) or self.photos[os.path.basename(dropped.path)]
            ((label,),) = sql("SELECT label FROM blobsql.blob WHERE id = %s", dropped.blob_id)
            assert photo.image_id is None and not photo.supplied
            photo.labels = [x for x in photo.labels if x != label]

        def check(self):
            stored = "SELECT key, image_id FROM blobsql.sources WHERE collection = %s"
            ids = dict(sql(stored, self.db.name))
            for key, photo in self.photos.items():
                image = self.db.image(ids[key])
                photo.image_id = photo.image_id or image.id
                assert (image.id, json.loads(image.meta)) == (photo.image_id, photo.meta)
                assert sorted(x.label for x in image.blobs if x.label) == sorted(photo.labels)
                assert all(blob.supplied == photo.supplied for blob in image.blobs)
            for name, learned in self.names.items():
                assert self.learned(name) == learned and self.db.query(f":{name}")

        def teardown(self):
            if hasattr(self, "photos"):
                self.ingest(prune=True)

    with psycopg.connect(url, autocommit=True) as table:
        run_state_machine_as_test(
            Machine, settings=settings(max_examples=8, stateful_step_count=30, deadline=None)
        )
