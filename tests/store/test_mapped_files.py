"""A copy that is cancelled keeps its progress, and no damaged copy is ever mapped."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from types import SimpleNamespace

import pytest
from filelock import FileLock

from blobsql.errors import Error
from blobsql.store import mapped_files

PARTS = [bytes([n]) * (1000 + n) for n in range(1, 9)]
CONTENT = b"".join(PARTS)
DIGEST = sha256(CONTENT).digest()


class Cancelled(Exception):
    pass


class Stored:
    """Parts, of which only `limit` can be read before a cancel. `after_read` runs after each."""

    digest = DIGEST

    def __init__(self, limit=99, parts=PARTS, after_read=lambda: None):
        self.limit, self.parts, self.after_read, self.read = limit, parts, after_read, []

    def part_sizes(self):
        return [len(part) for part in self.parts]

    def read_part(self, number):
        if len(self.read) == self.limit:
            raise Cancelled
        self.read.append(number)
        self.after_read()
        return self.parts[number]

    def verify(self, parts):
        if sha256(b"".join(parts)).digest() != self.digest:
            raise Error("damaged")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def attempt(folder, stored, needed=lambda digest: digest == DIGEST):
    """Return the mapped bytes, or None if the copy was cancelled."""
    with suppress(Cancelled):
        return mapped_files.mapped(SimpleNamespace(lock=FileLock), folder, stored, needed)[:]


def test_each_attempt_continues_where_the_last_was_cancelled(folder):
    attempts = [Stored(limit=3) for _ in range(4)]
    assert [attempt(folder, x) for x in attempts] == [None, None, CONTENT, CONTENT]
    assert [x.read for x in attempts] == [[0, 1, 2], [3, 4, 5], [6, 7], []]


def test_attempts_at_once_read_each_part_once(folder):
    attempts = [Stored(limit=1) for _ in range(12)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda x: attempt(folder, x), attempts))
    assert set(found) == {None, CONTENT}
    assert sorted(number for x in attempts for number in x.read) == list(range(8))


@pytest.mark.parametrize("left", [CONTENT[:1500], bytes(2500), CONTENT + b"more"])
def test_what_a_crash_left_is_continued_or_replaced(folder, left):
    folder.mkdir()
    (folder / f"{DIGEST.hex()}.partial").write_bytes(left)
    assert attempt(folder, Stored()) == CONTENT
    assert mapped_files.inode(folder, DIGEST) and not list(folder.glob("*.partial"))


def test_damaged_rows_leave_no_file(folder):
    with pytest.raises(Error, match="damaged"):
        attempt(folder, Stored(parts=PARTS[::-1]))
    assert not list(folder.glob(f"{DIGEST.hex()}*"))


def test_a_partial_file_that_is_no_longer_needed_is_deleted(folder):
    folder.mkdir()
    (abandoned := folder / f"{'0' * 64}.partial").touch()
    attempt(folder, Stored())
    assert not abandoned.exists()


def test_a_copy_never_publishes_anothers_unfinished_file(folder):
    def start_again_elsewhere():
        if len(first.read) == 4:
            shutil.rmtree(folder)
            with ThreadPoolExecutor(1) as thread:
                assert thread.submit(attempt, folder, Stored(limit=2)).result() is None

    first = Stored(after_read=start_again_elsewhere)
    assert attempt(folder, first) == CONTENT
    assert attempt(folder, Stored()) == CONTENT
