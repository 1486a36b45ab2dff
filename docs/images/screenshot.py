"""Draw some scenes, ingest them as "drawings", and take web.jpg. Needs `chromium` on PATH.

python docs/images/screenshot.py
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, sync_playwright

import blobsql

WORDS = "a house and a tree"
COLLECTION = "drawings"

# Each thing stands on the origin, and is about 100 units tall.
THINGS = {
    "house": """
        <path d="M22-92h12v30H22z" fill="#7a4636"/><path d="M-48-56h96V0h-96z" fill="#f3e6cc"/>
        <path d="M-60-54 0-100 60-54z" fill="#b5432f"/><path d="M-9-36H9V0H-9z" fill="#6b4226"/>
        <path d="M-38-42h20v20h-20zM18-42h20v20H18z" fill="#8fc7e8" stroke="#fff" stroke-width="3"/>
        <path d="M-28-42v20M-38-32h20M28-42v20M18-32h20" stroke="#fff" stroke-width="2"/>""",
    "tree": """
        <path d="M-8 0-5-55H5L8 0z" fill="#6b4226"/>
        <g fill="#2f7a35"><circle cx="-24" cy="-62" r="23"/><circle cx="24" cy="-62" r="23"/>
        <circle cy="-84" r="27"/></g>
        <g fill="#469a45"><circle cx="-10" cy="-80" r="16"/><circle cx="16" cy="-66" r="14"/>
        </g>""",
    "boat": """
        <path d="M-50-16H50L34 0h-68z" fill="#8a3b2a"/><path d="M-1-104h3v90h-3z" fill="#4a2d1a"/>
        <path d="M5-100 46-22H5zM-5-88-38-22h33z" fill="#fff"/>""",
    "car": """
        <path d="M-62-14v-18l22-5 14-21h46l18 21 24 5v18z" fill="#d8342c"/>
        <path d="M-22-53h17v16h-28zM0-53h18l13 16H0z" fill="#cfe9f7"/>
        <g fill="#ccc" stroke="#222" stroke-width="8"><circle cx="-35" cy="-12" r="9"/>
        <circle cx="35" cy="-12" r="9"/></g>""",
    "mountain": """
        <path d="M-110 0-20-110 20-62 45-85 110 0z" fill="#6f7d92"/>
        <path d="M-44-80-20-110 5-80-10-86-20-74-31-86z" fill="#fff"/>""",
    "sun": '<circle r="24" fill="#ffd84a"/>',
}
DAY, DUSK = ("#5aa9e6", "#d9f0ff"), ("#5b5fa8", "#ffc48a")
GRASS, SAND, SEA = "#79b85a", "#e3c983", "#2f7fbf"
# The sky, the ground, and each thing with its x, y and scale in a picture of 480 by 320.
SCENES = {
    "cottage": (
        DAY,
        GRASS,
        [("sun", 60, 55, 1), ("house", 190, 265, 1.6), ("tree", 385, 275, 1.7)],
    ),
    "evening": (DUSK, GRASS, [("tree", 105, 280, 1.9), ("house", 330, 260, 1.4)]),
    "valley": (
        DAY,
        GRASS,
        [("mountain", 300, 215, 1.6), ("house", 130, 285, 1.2), ("tree", 380, 300, 1.3)],
    ),
    "drive": (DAY, SAND, [("house", 130, 245, 1.4), ("car", 330, 295, 1.4)]),
    "orchard": (DUSK, GRASS, [("tree", 130, 270, 1.6), ("tree", 340, 290, 1.9)]),
    "sailing": (DAY, SEA, [("sun", 400, 60, 1), ("boat", 220, 265, 1.9)]),
    "road": (DUSK, SAND, [("mountain", 170, 215, 1.4), ("car", 290, 295, 1.6)]),
}


def drawing(sky, ground, things):
    """Return a scene as SVG."""
    placed = (
        f'<g transform="translate({x} {y}) scale({scale})">{THINGS[name]}</g>'
        for name, x, y, scale in things
    )
    return f"""
        <svg viewBox="0 0 480 320" width="720" height="480">
        <linearGradient id="sky" x2="0" y2="1">
        <stop stop-color="{sky[0]}"/><stop offset="1" stop-color="{sky[1]}"/></linearGradient>
        <path d="M0 0h480v230H0z" fill="url(#sky)"/>
        <path d="M0 212q120-14 240-2t240-4v114H0z" fill="{ground}"/>{"".join(placed)}</svg>
    """


def photograph(page: Page, link: str) -> None:
    page.goto(link)
    page.fill("#words", WORDS)
    page.press("#words", "Enter")
    page.get_by_role("group", name="In these results").get_by_role("button").first.wait_for()
    page.locator("#words").blur()
    first_row = {"x": 0, "y": 0, "width": 1280, "height": 452}
    page.screenshot(path=Path(__file__).with_name("web.jpg"), quality=85, clip=first_row)


def main() -> None:
    with TemporaryDirectory() as folder, sync_playwright() as playwright, blobsql.connect() as db:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 660}, device_scale_factor=1.25)
        page.set_default_timeout(120_000)
        for name, scene in SCENES.items():
            page.set_content(drawing(*scene))
            page.locator("svg").screenshot(path=Path(folder, f"{name}.png"))
        db.ingest(folder, collection=COLLECTION, recipe="objects", jobs=1)
        command = [sys.executable, "-m", "blobsql", "serve", "--port", "0", "-c", COLLECTION]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                photograph(page, server.stdout.readline().split()[1])
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
