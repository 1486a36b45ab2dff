"""Point, drag and look in a page that Playwright drives."""

import io
import os
from urllib.parse import urlencode

import numpy as np
from PIL import Image
from playwright.sync_api import expect
from scipy.ndimage import distance_transform_edt

expect.set_options(timeout=20_000)


def visit(page, **fields):
    """Go to an address: through the printed link the first time, and then within the page."""
    page.goto(f"{'' if page.url == 'about:blank' else '/'}#{urlencode(fields)}")


def shows(page, db, text, k=24, collection="default", **options):
    """Check that the editor comes to hold a query, and the page that query's results."""
    expect(page.locator("#text")).to_have_value(text)
    expected = [x for x in db.query(text, k, collection=collection, **options) if x.score]
    names = [os.path.basename(x.path or x.key) for x in expected]
    expect(page.locator("#ranking .name")).to_have_text(names)
    expect(page.locator("#ranking .caption b")).to_have_text([f"{x.score:.3f}" for x in expected])
    return expected


def press(scope, name):
    scope.get_by_role("button", name=name).first.click()


def deepest(labels, number):
    """Return the point, in 0..1, that lies furthest inside a blob."""
    depths = distance_transform_edt(np.pad(labels == number, 1))[1:-1, 1:-1]
    row, column = np.unravel_index(depths.argmax(), depths.shape)
    return (column + 0.5) / labels.shape[1], (row + 0.5) / labels.shape[0]


def at(element, x, y):
    """Return where a point in 0..1 of an element is, or of the picture that it frames."""
    script = """(element, [x, y]) => {
        element.scrollIntoView({block: "nearest"});
        const [box, drawing] = [element.getBoundingClientRect(), element.querySelector("svg")];
        if (!drawing) return [box.x + x * box.width, box.y + y * box.height];
        const {width, height} = drawing.viewBox.baseVal;
        const point = new DOMPoint(x * width, y * height).matrixTransform(drawing.getScreenCTM());
        return [point.x, point.y];
    }"""
    element.wait_for()
    return element.evaluate(script, [float(x), float(y)])


def click(element, x, y):
    element.page.mouse.click(*at(element, x, y))


def drag(element, start, end):
    mouse = element.page.mouse
    mouse.move(*at(element, *start))
    mouse.down()
    mouse.move(*at(element, *end), steps=3)
    mouse.up()


def swipe(element, start, end):
    """Drag with a finger."""
    protocol = element.page.context.new_cdp_session(element.page)
    for kind, point in (("Start", start), ("Move", np.mean([start, end], 0)), ("Move", end)):
        x, y = at(element, *point)
        touch = {"type": f"touch{kind}", "touchPoints": [{"x": x, "y": y}]}
        protocol.send("Input.dispatchTouchEvent", touch)
    protocol.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def carry(page, *files, event="drop"):
    """Send one event of a drag that holds some files' bytes, as mine1.png, mine2.png and so on."""
    script = """([files, kind]) => {
        const dataTransfer = new DataTransfer();
        for (const [at, bytes] of files.entries())
            dataTransfer.items.add(new File([new Uint8Array(bytes)], `mine${at + 1}.png`));
        dispatchEvent(new DragEvent(kind, {dataTransfer}));
    }"""
    page.evaluate(script, [[*map(list, files)], event])


def covers(path, shape):
    """Return which pixels of a grid an SVG path encloses."""
    script = """(path, [rows, columns]) => {
        const canvas = new OffscreenCanvas(columns, rows).getContext("2d");
        canvas.fill(new Path2D(path.getAttribute("d")), "evenodd");
        const alphas = canvas.getImageData(0, 0, columns, rows).data.filter((_, n) => n % 4 == 3);
        return alphas.map((alpha) => alpha > 127).join("");
    }"""
    return np.array(list(path.evaluate(script, list(shape)))).reshape(shape) == "1"


def painted(element, color):
    """Return which of an element's pixels on the screen are of a colour."""
    pixels = np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB"), int)
    return abs(pixels - color).max(axis=2) < 12
