"""Ingests that are interrupted, killed, raced or short of disk, as real processes."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import psycopg
import pytest

import blobsql
import clusters
import paintings
import waiting
from blobsql import Source
from blobsql.library.process_pool import Pool
from blobsql.library.supplied_regions import Supplied
from blobsql.server import embedded

COUNT = 400  # more than a batch and all that waits for one worker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    for seed in range(COUNT):
        (folder / f"{seed:03}.png").write_bytes(paintings.png(seed, (24, 16)))
    return folder


@pytest.fixture(scope="module")
def cluster():
    """A server to mistreat."""
    with clusters.embedded() as cluster:
        blobsql.connect(cluster.url).init()
        yield cluster


wait_for = partial(waiting.until, seconds=180)


def living(group):
    """Return the command line of each process in a process group, by its id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _, its_group = (folder / "stat").read_text().rpartition(")")[2].split()[:3]
            if int(its_group) == group and state != "Z":
                found[int(folder.name)] = (folder / "cmdline").read_text()
    return found


@contextmanager
def halfway(url, library, ingests=1):
    """Start ingests, and hold them in a transaction that has written images but not all parts."""
    command = [sys.executable, "-m", "blobsql", "ingest", library, "--db", url, "-j1", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    blocked = """
        SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock'
    """
    with blobsql.connect(url) as db, psycopg.connect(url) as holder:
        db.ingest(library / "000.png")
        holder.execute("LOCK blobsql.picture IN SHARE MODE")
        started = [subprocess.Popen(command, process_group=0, **pipes) for _ in range(ingests)]
        try:
            wait_for(
                lambda: (
                    db.connection.execute(blocked).fetchone() == (ingests,)
                    or any(process.poll() is not None for process in started)
                )
            )
            for process in started:
                assert process.poll() is None, process.communicate()
            yield started
        finally:
            holder.close()


def whole_images(url):
    """Return how many images there are, having checked that none lacks any part."""
    with psycopg.connect(url) as connection:
        (counts,) = connection.execute(
            """
            SELECT (SELECT count(*) FROM blobsql.image), (SELECT count(*) FROM blobsql.source),
                (SELECT count(*) FROM blobsql.scene), (SELECT count(*) FROM blobsql.picture),
                (SELECT count(DISTINCT image_id) FROM blobsql.blob),
                (SELECT count(*) FROM (
                    SELECT unnest(image_ids) FROM blobsql.pack
                    UNION SELECT image_id FROM blobsql.pending
                ) indexed)
            """
        )
    assert len(set(counts)) == 1
    return counts[0]


def check_rerun(url, library):
    stored = whole_images(url)
    assert 0 < stored < COUNT
    with blobsql.connect(url) as db, ThreadPoolExecutor(1) as executor:
        report = db.ingest(library, executor=executor, jobs=1)
        assert (report.added, report.unchanged) == (COUNT - stored, stored)
        assert len(db.query(f"like(i{report.ids[0]})", None)) == whole_images(url) == COUNT


def test_ctrl_c(url, library):
    with halfway(url, library) as (ingest,):
        os.killpg(ingest.pid, signal.SIGINT)  # as a terminal does
        _, said = ingest.communicate(timeout=60)
    assert (ingest.returncode, said.strip()) == (1, "Aborted!")
    wait_for(lambda: not living(ingest.pid))
    check_rerun(url, library)


def test_ctrl_c_does_not_reach_a_worker_that_is_still_starting():
    with closing(Pool(1)) as pool:
        others = set(psutil.Process().children())
        working = pool.submit(os.getpid)
        (worker,) = set(psutil.Process().children()) - others
        worker.send_signal(signal.SIGINT)
        assert working.result(timeout=60) == worker.pid


def test_a_killed_ingest_leaves_no_worker_and_no_file(url, library, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with halfway(url, library) as (ingest,):
        assert len(living(ingest.pid)) > 1 and list(tmp_path.glob("blobsql-ingest-*"))
        ingest.kill()
        ingest.communicate(timeout=60)
    wait_for(lambda: not living(ingest.pid))
    assert not list(tmp_path.glob("blobsql-ingest-*"))
    check_rerun(url, library)


def test_a_killed_worker_loses_nothing(url, library):
    with halfway(url, library) as (ingest,):
        (worker,) = (pid for pid, line in living(ingest.pid).items() if "LokyProcess" in line)
        os.kill(worker, signal.SIGKILL)
    printed, _ = ingest.communicate(timeout=180)
    counts = {"added": COUNT - 1, "unchanged": 1, "moved": 0}
    assert json.loads(printed) == counts | {"failed": [], "skipped": {}}
    assert whole_images(url) == COUNT


HANDING_OVER = """
import os, signal, sys
from pathlib import Path
from blobsql.library.workers import Workers

def job(marks):
    if not marks[0].exists():
        marks[0].write_text(str(os.getpid()))
        os.kill(os.getppid(), signal.SIGSTOP)
    return ["x" * 2**22]

workers = Workers(2)
workers.submit(job, [Path(sys.argv[1])])
print([len(result) for _, result in workers.collect()])
workers.close()
"""


def test_a_worker_that_dies_while_it_hands_over_a_result(tmp_path):
    """The driver is stopped meanwhile, and the result is more than a pipe holds."""
    mark = tmp_path / "worker"
    command = [sys.executable, "-c", HANDING_OVER, mark]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as driver:
        try:
            wait_for(lambda: driver.status() == psutil.STATUS_STOPPED)
            worker = psutil.Process(int(mark.read_text()))
            wait_for(lambda: worker.status() == psutil.STATUS_SLEEPING)
            worker.kill()
            driver.resume()
            assert driver.communicate(timeout=60)[0] == f"[{2**22}]\n"
        finally:
            with suppress(psutil.NoSuchProcess):
                driver.kill()


def test_a_worker_that_dies_on_one_file_fails_only_that(db, url, photos):
    class Fatal(Supplied):
        digest = b"fatal"

        def read(self, _):
            os.kill(os.getpid(), signal.SIGKILL)

    files = sorted(photos.iterdir())
    report = db.ingest([Source(files[0], regions=Fatal()), *files[1:]], jobs=1)
    ((path, reason),) = report.failed
    assert path == str(files[0]) and "died" in reason
    assert whole_images(url) == 5


def test_two_ingests_at_once_store_each_image_once(url, library):
    with halfway(url, library, ingests=2) as ingests:
        pass
    reports = [json.loads(ingest.communicate(timeout=180)[0]) for ingest in ingests]
    assert [ingest.returncode for ingest in ingests] == [0, 0]
    assert sum(report["added"] for report in reports) + 1 == whole_images(url) == COUNT


def test_a_killed_server(cluster, library):
    with halfway(cluster.url, library) as (ingest,):
        postmaster = embedded.status(cluster.home).pid
        children = Path(f"/proc/{postmaster}/task/{postmaster}/children").read_text().split()
        for pid in [postmaster, *map(int, children)]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        _, said = ingest.communicate(timeout=60)
    assert ingest.returncode == 1 and said.startswith("error:") and "Traceback" not in said
    wait_for(lambda: not embedded.status(cluster.home).running)
    check_rerun(embedded.url(cluster.home), library)


def test_a_full_disk(cluster, library):
    with TemporaryDirectory(dir="/tmp") as disk:
        options = f"size=16m,mode=700,uid={cluster.data.stat().st_uid}"
        if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", disk]).returncode:
            pytest.skip("needs the right to mount a tmpfs")
        url, filler = f"{cluster.url} dbname=cramped", Path(disk, "filler")
        admin = psycopg.connect(embedded.url(cluster.home), autocommit=True)
        try:
            admin.execute(f"CREATE TABLESPACE cramped LOCATION '{disk}'")
            admin.execute("CREATE DATABASE cramped TEMPLATE template0 TABLESPACE cramped")
            with blobsql.connect(url) as db, ThreadPoolExecutor(1) as executor:
                db.init()
                db.ingest(library / "000.png")
                room = os.statvfs(disk)
                filler.write_bytes(bytes(room.f_bavail * room.f_frsize - 2**17))
                with pytest.raises(psycopg.errors.DiskFull):
                    db.ingest(library, executor=executor, jobs=1)
            filler.unlink()
            check_rerun(url, library)
        finally:
            admin.execute("DROP DATABASE IF EXISTS cramped WITH (FORCE)")
            admin.execute("DROP TABLESPACE IF EXISTS cramped")
            admin.close()
            subprocess.run(["umount", "--lazy", disk], check=True)
