"""One database and one `blobsql serve` for all the page's tests, and a new page for each."""

import re
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

import blobsql
import paintings
import towers
from samples import IMAGES, LONG_NAME, MARKUP, farm, ingest


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for seed, name in enumerate([f"{MARKUP}.png", f"Trip/{LONG_NAME}", "Trip/742.png"], 97):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(paintings.png(seed))
    return folder


@pytest.fixture(scope="session")
def served_url(new_database, folder):
    with new_database() as url:
        with blobsql.connect(url) as db:
            db.init()
            paintings.ingest(db, range(IMAGES))
            paintings.ingest(db.collection("shop"), range(60, 63), recipe="obir")
            ingest(db.collection("farm"), map(farm, range(4)))
            ingest(db.collection("files"), folder, options={"max_groups": 2})
            db.attach(
                {f"{MARKUP}.png": {MARKUP: MARKUP}, "742.png": {"place": "Zürich Zoo, São Paulo"}}
            )
        yield url


@pytest.fixture
def url(served_url):
    return served_url


@pytest.fixture(scope="session")
def things(served_url, tmp_path_factory):
    """The name of a labelled collection that has words, from untrained models."""
    options = towers.write(tmp_path_factory.mktemp("models"))
    with blobsql.connect(served_url) as db:
        ingest(db.create_collection("things", "objects", options), map(farm, range(4)))
    return "things"


@pytest.fixture(scope="session")
def link(served_url):
    command = [sys.executable, "-m", "blobsql", "--db", served_url, "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


@pytest.fixture(scope="module")
def browser():
    """Chromium, with the scrollbars that Playwright would hide."""
    if not (program := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, ignore_default_args=["--hide-scrollbars"]
        )


@pytest.fixture
def page(browser, link):
    """A page with empty storage, which must raise no error and ask nothing of any other server."""
    permissions = ["clipboard-read", "clipboard-write"]
    with browser.new_context(base_url=link, permissions=permissions, has_touch=True) as context:
        page, faults = context.new_page(), []
        ours = (link.partition("?")[0], "data:", "blob:")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda x: x.url.startswith(ours) or faults.append(x.url))
        yield page
    assert not faults
