"""Ingest through a real Dask scheduler with two worker processes, and from a real S3 server."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

import paintings
import waiting
from blobsql import Source
from blobsql.library import pipeline, urls

distributed = pytest.importorskip("distributed", reason="needs the dask extra")
fsspec = pytest.importorskip("fsspec", reason="needs the dask extra")

PATIENCE = 90  # seconds
# Below those that the system gives to connections, one of which could take a port before its use.
PORTS = iter(range(20_000 + os.getpid() % 500 * 20, 32_000))


def free_port():
    for port in PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail("no free port")


wait_for = partial(waiting.until, seconds=PATIENCE)


@pytest.fixture(scope="module")
def s3_port():
    """Point this process and its children at a loopback port, with dummy keys."""
    port = free_port()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield port


@pytest.fixture(scope="module")
def client(s3_port):
    import dask

    # A LocalCluster closes a worker for good if it is absent so long after any of its deaths. These
    # tests kill each worker more than once, so it might be between two lives just then.
    patient = {"distributed.deploy.lost-worker-timeout": "1h"}
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set(patient),
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def s3(s3_port, tmp_path):
    """The file system of a SeaweedFS server, which has the bucket `photos`."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's program weed on PATH (conda-forge: seaweedfs)")
    pytest.importorskip("s3fs", reason="needs s3fs")
    ports = {f"{x}.port{y}": free_port() for x in ("master", "volume", "filer", "s3")
             for y in ("", ".grpc")} | {"s3.port": s3_port, "s3.port.iceberg": 0}  # fmt: skip
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={tmp_path}"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=8", "-master.peers=none"]
    command += [f"-{name}={port}" for name, port in ports.items()]

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", s3_port)) == 0

    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            wait_for(lambda: listens() or server.poll() is not None)
            assert server.poll() is None
            system = fsspec.filesystem("s3")
            system.mkdir("photos")
            yield system
        finally:
            server.kill()


@pytest.fixture
def site(photos):
    """The host and port of a web server for `photos`."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    handler = partial(Quiet, directory=photos)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def stored(sql, collection):
    return sql(
        """
        SELECT hash, number, area, color, texture FROM blobsql.image
        JOIN blobsql.blob ON image_id = image.id WHERE collection = %s ORDER BY 1, 2
        """,
        collection,
    )


def assert_stored_once(db, sql, count):
    assert sql("SELECT count(*), count(DISTINCT hash) FROM blobsql.image") == [(count, count)]
    assert sql("SELECT sum(images) FROM blobsql.pack") == [(count,)]
    assert len(db.query("like(sketch(color='blue'))", None)) == count


def test_the_cluster_stores_what_one_process_does(db, sql, cli, client, photos):
    (photos / "broken.png").write_bytes(b"not a picture")
    result = cli("ingest", photos, "--scheduler", client.scheduler.address, "--json")
    report = json.loads(result.stdout)
    assert report["added"] == 6
    assert [x["path"] for x in report["failed"]] == [str(photos / "broken.png")]
    db.ingest(photos, collection="local")
    assert stored(sql, "default") == stored(sql, "local") != []


def test_work_in_flight_is_bounded_and_survives_a_worker(db, sql, client, monkeypatch):
    monkeypatch.setattr("blobsql.library.workers.TASK_PICTURES", 1)
    monkeypatch.setattr(pipeline, "_BATCH_PICTURES", 4)
    pictures = [paintings.png(n) for n in range(80)]
    victim, in_flight = min(client.run(os.getpid).values()), []
    for outcome in db.ingesting(pictures, pipeline.Settings(executor=client)):
        assert outcome.status == "added"
        if not in_flight:
            os.kill(victim, signal.SIGKILL)
        in_flight.append(len(client.futures))
    assert 0 < max(in_flight) <= 2 * pipeline._TASKS_PER_WORKER + 2
    assert_stored_once(db, sql, 80)


DYING = """
import signal, sys, blobsql, distributed
from blobsql.library import pipeline

url, folder, address = sys.argv[1:]
pipeline._BATCH_PICTURES = 8
settings = pipeline.Settings(executor=distributed.Client(address))
for _ in blobsql.connect(url).ingesting(folder, settings):
    signal.raise_signal(signal.SIGKILL)
"""


def test_a_killed_driver_loses_nothing(db, sql, url, client, tmp_path):
    folder = paintings.write(tmp_path / "many", range(120))
    driver = subprocess.run([sys.executable, "-c", DYING, url, folder, client.scheduler.address])
    assert driver.returncode == -signal.SIGKILL
    report = db.ingest(folder, executor=client)
    assert report.added and report.unchanged
    assert_stored_once(db, sql, 120)


def test_a_picture_that_kills_every_worker_fails_alone(db, client, monkeypatch):
    from blobsql.library import worker_task

    def process(items, **options):

        if any(item.key == "fatal" for item in items):
            os._exit(1)
        return worker_task.process(items, **options)

    monkeypatch.setattr(worker_task, "process", process)
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)  # each restart is slow
    pictures = {key: paintings.png(n) for n, key in enumerate(["a", "fatal", "b"])}
    report = db.ingest(pictures, executor=client)
    assert (report.added, [x.path for x in report.failed]) == (2, ["fatal"])


def test_workers_read_from_s3(db, sql, client, s3, monkeypatch):
    names = ["0.png", "a b/1 [x]?.png", "a b/c/2.PNG"]
    s3.pipe({f"photos/{name}": paintings.png(n) for n, name in enumerate(names)})
    s3.pipe({"photos/copy.png": paintings.png(0), "photos/notes.txt": b"x", "photos/.x.png": b"x"})
    monkeypatch.setattr(urls, "read", None)  # in this process only

    report = db.ingest("s3://photos", executor=client)
    assert (report.added, report.unchanged, report.failed) == (3, 1, [])
    paths = {path for (path,) in sql("SELECT path FROM blobsql.sources")}
    assert paths == {f"s3://photos/{name}" for name in [*names, "copy.png"]}
    assert db.remove(missing=True) == []

    # A rescan reads nothing, so it needs no worker.
    assert db.ingest(["s3://photos/", "s3://photos/0.png"]).unchanged == 5
    s3.pipe("photos/a b/c/2.PNG", paintings.png(9))
    report = db.ingest(["s3://photos/a b", "s3://photos/none"], executor=client)
    assert (report.added, report.unchanged) == (1, 1)
    assert report.failed == [("s3://photos/none", "no such file or directory")]


def test_credentials_in_a_url_are_neither_stored_nor_shown(sql, cli, db, s3_port, site):
    signed = f"http://ann:hunter2@{site}/{{}}.png?signature=hunter3".format
    assert db.ingest([signed(0), Source(signed(1), key="one")]).added == 2
    assert [x.path for x in db.images()] == [f"http://{site}/{n}.png" for n in (0, 1)]
    result = cli("ingest", signed("none"), "nonesuch://ann:hunter2@host/x.png", "--json")
    assert len(json.loads(result.stdout)["failed"]) == 2
    rows = sql("SELECT * FROM blobsql.source"), sql("SELECT * FROM blobsql.image")
    assert "hunter" not in result.output + str(rows)


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("s3://KEY:se/cr+et@photos/a.png", "s3://photos/a.png"),
        ("sftp://ann:p@ss@host:22/a.png", "sftp://host:22/a.png"),
        ("zip://a.png::ftp://ann:secret@host/all.zip", "zip://a.png::ftp://host/all.zip"),
        ("https://token@host/a.png?sig=secret", "https://host/a.png"),
        ("https://host:8443/a@2x.png", "https://host:8443/a@2x.png"),
        ("s3://photos/ann@home/why?.png", "s3://photos/ann@home/why?.png"),
        ("abfs://photos@account/a.png", "abfs://photos@account/a.png"),
    ],
)
def test_a_url_loses_its_credentials_and_nothing_else(url, public):
    assert urls.without_credentials(url) == public


def test_web_addresses_that_differ_in_their_query_are_different_sources():
    assert urls.key("https://host/photo?id=1") != urls.key("https://host/photo?id=2")


def test_a_scheduler_that_is_not_there_is_an_error(cli, photos):
    import dask

    with dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        result = cli("ingest", photos, "--scheduler", f"127.0.0.1:{free_port()}")
    assert result.exit_code == 1
    assert "can't connect to the Dask scheduler" in result.stderr
