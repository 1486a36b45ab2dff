"""`blobsql worker` as a process: notifications, outages, signals and deaths."""

import signal
import subprocess
import sys
from contextlib import ExitStack
from threading import Event

import psutil
import pytest

import listings
from listings import found, insert, photo
from waiting import until
from web_server import serving

SECONDS = 120  # for a busy machine


@pytest.fixture
def start_worker(url):
    with ExitStack() as stack:

        def start(*options):
            command = [sys.executable, "-m", "blobsql", "--db", url, "worker", "-j", "1", *options]
            worker = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            )
            stack.enter_context(worker)
            stack.callback(worker.kill)
            return worker

        yield start


def test_a_worker_outlasts_an_outage_and_another_takes_over_when_it_is_killed(
    db, sql, start_worker, monkeypatch
):
    released = Event()

    def answer(path):
        if path == "/3":
            released.wait(SECONDS)
        first_time = web.asked.count(("GET", path)) == 1
        return (503, {}, b"") if path == "/2" and first_time else (200, {}, photo(int(path[1:])))

    def add(number):
        sql("INSERT INTO files VALUES (%s, %s)", number, str(number))

    def until_found(*keys):
        until(lambda: found(db, "files") == list(keys), SECONDS)

    with serving(monkeypatch, b"") as web:
        web.answer = answer
        first = start_worker("--root", web.url)  # before any table is followed
        sql("CREATE TABLE files (id integer PRIMARY KEY, path text)")
        db.follow("files", "id", "path", recipe=listings.RECIPE)
        add(1)
        until_found("1")
        assert sql("SELECT workers FROM blobsql.following") == [(1,)]

        sql(
            """
            SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE datname = current_database() AND pid <> pg_backend_pid()
            """
        )
        add(2)  # which fails once
        until_found("1", "2")
        add(3)  # whose download hangs
        until(lambda: ("GET", "/3") in web.asked, SECONDS)
        add(4)
        until_found("1", "2", "4")

        second = start_worker("--root", web.url)
        until(lambda: sql("SELECT workers FROM blobsql.following") == [(2,)], SECONDS)
        assert web.asked.count(("GET", "/3")) == 1
        children = psutil.Process(first.pid).children()
        first.kill()
        released.set()
        until_found("1", "2", "3", "4")
    log = first.communicate(timeout=SECONDS)[1]  # which waits for its children too
    assert children and "connected again" in log and "files: 2: the server answered 503" in log
    second.send_signal(signal.SIGTERM)
    assert second.communicate(timeout=SECONDS)[0] == "1 added, 0 removed, 0 failed\n"
    assert second.returncode == 0
    assert sql("SELECT waiting, failed FROM blobsql.following") == [(0, 0)]


def test_only_a_commit_that_leaves_work_notifies(db, sql):
    sql(listings.TABLE)
    sql(listings.FOLLOW)
    sql("LISTEN blobsql")
    insert(db.connection, [1])
    assert len(list(db.connection.notifies(timeout=0))) == 1
    sql("UPDATE listings SET price = 1, title = 'new'")
    assert list(db.connection.notifies(timeout=0)) == []
