"""Time the web page, in Chromium, from a slider's move or a typed phrase to painted results.

    python -m benchmarks.interfaces.web URL [--collection NAME] [--queries N] [--phrases]

Each query is made of random stored blobs. Its first term's sliders jump to random values, so that
moves bring images that the page has not yet fetched. With --phrases, words that the server has
never read are submitted instead. A change lasts from its event until the results' thumbnails are
decoded and the next frame is painted. Needs `chromium` on PATH.
"""

import argparse
import os
import re
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlencode

import numpy as np
from playwright.sync_api import Page, sync_playwright

import blobsql
from blobsql.language.tree import literal
from blobsql.vision.models.objects.joint_space import vocabulary
from blobsql.vision.pixels.color_names import NAMES

SHAPES = {
    "like(a)": "like(b{})",
    "a AND b": "like(b{}) AND like(b{})",
    "a AND (b OR left_of(c, d))": "like(b{}) AND (like(b{}) OR left_of(b{}, b{}))",
}
SIZES = ("tiny", "small", "large", "huge", "tall", "wide", "thin")
MOVES = 6  # for each query
TOKEN = secrets.token_hex()

# Give a control a value, as a user would. A box for words is then submitted.
CHANGE = """async (control, value) => {
    const ranking = document.querySelector("#ranking");
    const shown = () => [...ranking.children].map((card) => card.dataset.image);
    const before = new Set(shown());
    await new Promise((rested) => setTimeout(rested, 300));
    const start = performance.now();
    control.value = control.form ? value : value * control.max;
    if (control.form) control.form.requestSubmit();
    else control.dispatchEvent(new Event("input"));
    await new Promise((done) => {
        const main = document.querySelector("main");
        const ended = () => main.ariaBusy === "false" && done(watcher.disconnect());
        const watcher = new MutationObserver(ended);
        watcher.observe(main, { attributeFilter: ["aria-busy"] });
    });
    await Promise.all([...ranking.querySelectorAll("img")].map((image) => image.decode()));
    await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
    const elapsed = performance.now() - start;
    if (document.querySelector(".stale")) throw new Error("the search failed");
    const requests = performance.getEntriesByType("resource");
    const search = requests.findLast((request) => request.name.endsWith("/query"));
    performance.clearResourceTimings();
    return [elapsed, search.duration, shown().filter((id) => !before.has(id)).length];
}"""


@contextmanager
def served(conninfo: str) -> Iterator[str]:
    command = [sys.executable, "-m", "blobsql", "--db", conninfo, "serve", "--port", "0"]
    settings = os.environ | {"BLOBSQL_TOKEN": TOKEN}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=settings) as server:
        try:
            yield re.search(r"http://[^?]+", server.stdout.readline())[0]
        finally:
            server.terminate()


def load(page: Page, site: str, collection: str, text: str) -> None:
    """Show a query in a page that remembers no picture."""
    page.goto("about:blank")
    page.goto(f"{site}?token={TOKEN}#{urlencode({'collection': collection, 'q': text})}")
    page.wait_for_selector("#ranking .photo")
    page.wait_for_load_state("networkidle")


def moves(page: Page, random: np.random.Generator) -> list[list[float]]:
    """Return each move's time, its search's time and its new images."""
    sliders = page.locator(".term").first.locator("input[type=range]:visible").all()
    return [
        sliders[n % len(sliders)].evaluate(CHANGE, random.uniform(0.1, 1)) for n in range(MOVES)
    ]


def phrases(page: Page) -> list[list[float]]:
    """Return the same for phrases. They are unseeded, as the server remembers what it read."""
    pick, things = np.random.default_rng().choice, vocabulary("things")
    typed = (f"{pick(SIZES)} {pick(NAMES)} {pick(things)}" for _ in range(MOVES))
    return [page.locator("#words").evaluate(CHANGE, literal(x)) for x in typed]


def report(name: str, measured: list[list[float]]) -> None:
    total, search, new = np.array(measured).T
    times = (*np.percentile(total, [50, 95, 100]), np.median(search))
    print(f"{name:<28}{''.join(f'{x:8.0f}' for x in times)}{new.mean():12.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("conninfo")
    parser.add_argument("--collection", default="default")
    parser.add_argument("--queries", type=int, default=8, help="of each shape")
    parser.add_argument("--phrases", action="store_true", help="type words, and move no slider")
    arguments = parser.parse_args()
    random, collection = np.random.default_rng(0), arguments.collection

    with blobsql.connect(arguments.conninfo) as db:
        ids = [image.id for image in db.images(collection=collection)]
        images = map(db.image, random.choice(ids, 20 * arguments.queries).tolist())
        blobs = [blob.id for image in images for blob in image.blobs]

    print(f"{len(ids):,} images, {arguments.queries * MOVES} changes of each shape, in ms")
    print(f"{'query':<28}{'median':>8}{'95%':>8}{'worst':>8}{'search':>8}{'new images':>12}")
    with served(arguments.conninfo) as site, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 800})
        for name, shape in ({"a new phrase": "sky"} if arguments.phrases else SHAPES).items():
            measured = []
            for _ in range(arguments.queries):
                load(page, site, collection, shape.format(*random.choice(blobs, 4)))
                measured += phrases(page) if arguments.phrases else moves(page, random)
            report(name, measured)


if __name__ == "__main__":
    main()
