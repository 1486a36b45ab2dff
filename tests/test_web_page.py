"""The page's flows in Chromium, against a real `blobsql serve`."""

import re
import shutil
import signal
import subprocess
import sys
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.ndimage import distance_transform_edt

import blobsql
import paintings

MARKUP = "<img src=x onerror=alert(1)>"
IMAGES = 50  # more than a page

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def url(new_database, tmp_path_factory):
    hostile = tmp_path_factory.mktemp("photos") / f"{MARKUP}.png"
    hostile.write_bytes(paintings.png(99))
    with new_database() as url:
        with blobsql.connect(url) as db:
            db.init()
            paintings.ingest(db, range(IMAGES))
            (image,) = db.ingest(hostile, collection="odd").ids
            db.attach({image: {MARKUP: MARKUP}})
        yield url


@pytest.fixture(scope="module")
def site(url):
    command = [sys.executable, "-m", "blobsql", "--db", url, "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


@pytest.fixture(scope="module")
def context(site):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context(
            base_url=site, permissions=["clipboard-read", "clipboard-write"]
        )
        first = context.new_page()
        first.goto(site)
        first.wait_for_selector(".ready")
        first.close()
        yield context


@pytest.fixture
def page(context, site):
    """A page that must raise no error, and ask nothing of any other server."""
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "request",
        lambda x: x.url.startswith((site.partition("?")[0], "data:")) or faults.append(x.url),
    )
    yield page
    page.close()
    assert not faults


def visit(page, **fields):
    page.goto(f"/#{urlencode(fields)}")


def shows(page, db, text, k=24, **options):
    """Check that the editor comes to hold a query, and the page that query's results."""
    expect(page.locator("#text")).to_have_value(text)
    expected = db.query(text, k, collection="default", **options)
    expect(page.locator("#ranking .name")).to_have_text([f"i{x.image_id}" for x in expected])
    expect(page.locator("#ranking .caption b")).to_have_text([f"{x.score:.3f}" for x in expected])
    return expected


def deepest(labels, number):
    """Return the point, in 0..1, that lies furthest inside a blob."""
    depths = distance_transform_edt(np.pad(labels == number, 1))[1:-1, 1:-1]
    row, column = np.unravel_index(depths.argmax(), depths.shape)
    return (column + 0.5) / labels.shape[1], (row + 0.5) / labels.shape[0]


def at(element, x, y):
    box = element.bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def drag(page, element, start, end):
    page.mouse.move(*at(element, *start))
    page.mouse.down()
    page.mouse.move(*at(element, *end), steps=3)
    page.mouse.up()


def covers(path, labels):
    """Return which pixels of a label map an SVG path encloses."""
    script = """(path, [rows, columns]) => {
        const canvas = new OffscreenCanvas(columns, rows).getContext("2d");
        canvas.fill(new Path2D(path.getAttribute("d")), "evenodd");
        const alphas = canvas.getImageData(0, 0, columns, rows).data.filter((_, n) => n % 4 == 3);
        return alphas.map((alpha) => alpha > 127).join("");
    }"""
    return np.array(list(path.evaluate(script, list(labels.shape)))).reshape(labels.shape) == "1"


def test_browse_point_click_refine_and_go_back(page, db):
    visit(page)
    photos = page.locator("#library .photo")
    expect(photos).to_have_count(48)
    photos.last.scroll_into_view_if_needed()
    expect(photos).to_have_count(IMAGES)

    image, photo = db.image(2), photos.nth(1)
    photo.scroll_into_view_if_needed()
    page.mouse.move(*at(photo, *deepest(image.labels, 2)))
    expect(photo.locator(".label")).to_contain_text(f"b{image.blobs[1].id}")
    assert (covers(photo.locator(".lit"), image.labels) == (image.labels == 2)).mean() > 0.98
    page.mouse.down()
    page.mouse.up()
    first = f"like(b{image.blobs[1].id})"
    other = db.image(shows(page, db, first)[2].image_id)

    page.mouse.click(*at(page.locator("#ranking .photo").nth(2), *deepest(other.labels, 1)))
    page.get_by_role("button", name="Less like this").click()
    second = f"{first} AND NOT like(b{other.blobs[0].id})"
    shows(page, db, second)
    page.go_back()
    shows(page, db, first)
    page.go_forward()
    page.reload()
    shows(page, db, second)
    page.get_by_role("button", name="Show more").click()
    shows(page, db, second, k=48)


def test_controls_and_text_edit_each_other(page, db):
    visit(page, q="like(b1) AND like(b6) AND like(b9) AND like(b12)")
    joints, terms = page.get_by_label("Joined by"), page.locator(".term")
    joints.nth(2).select_option("left_of")
    joints.nth(1).select_option("OR")
    terms.first.get_by_label("Background").fill("0.5")
    terms.nth(1).get_by_label("Importance").fill("0.8")
    text = "like(b1, background=0.5) AND (like(b6) WEIGHT 0.8 OR left_of(b9, b12))"
    best = shows(page, db, text)[0]

    card, image = page.locator("#ranking .card").first, db.image(best.image_id)
    expect(card.locator(".chip")).to_have_text([f"{x['score']:.2f}" for x in best.matches])
    matched = [x["blob_id"] for x in best.matches] + [best.matches[2]["other_blob_id"]]
    for place, blob in enumerate(matched):
        mark, number = card.locator(".mark").nth(place), db.blob(blob).number
        assert (covers(mark, image.labels) == (image.labels == number)).mean() > 0.97
        color = terms.nth(place).locator(".about b").evaluate("x => getComputedStyle(x).color")
        expect(mark).to_have_css("stroke", color)

    page.get_by_role("button", name="Python").click()
    expect(page.locator("#toast")).to_have_text("Copied")
    assert repr(text) in page.evaluate("navigator.clipboard.readText()")

    page.get_by_label("Remove b9").click()
    page.get_by_label("Remove b6").click()
    terms.last.get_by_role("button", name="NOT").click()
    shows(page, db, "like(b1, background=0.5) AND NOT like(b12)")

    page.fill("#text", "above(b2, like(b3, texture=3))")
    expect(joints).to_have_count(1)
    expect(joints).to_have_value("above")
    expect(terms.last.get_by_label("Texture")).to_have_value("3")


def test_a_drag_is_one_step_back_and_its_last_position_wins(page, db):
    visit(page, q="like(b1)")
    shows(page, db, "like(b1)")
    drag(page, page.locator(".term").get_by_label("Background"), (0.02, 0.5), (1, 0.5))
    shows(page, db, "like(b1, background=4)")
    expect(page).to_have_url(re.compile("background%3D4"))
    page.go_back()
    shows(page, db, "like(b1)")


def test_faults_are_marked_in_place_and_failures_can_be_retried(page, db):
    visit(page, q="-- 🐅\nlike(b1, colr=1)")
    expect(page.locator("#marks mark")).to_have_text("colr")
    expect(page.get_by_role("alert")).to_contain_text('did you mean "color"?')

    page.fill("#text", "like(b1) OR like(b99999)")
    expect(page.locator("#marks mark")).to_have_text("b99999")
    page.route("**/api/query", lambda route: route.abort(), times=1)
    page.get_by_label("Remove b99999").click()
    expect(page.locator("#results")).to_contain_text("Can't reach the server")
    page.get_by_role("button", name="Try again").click()
    shows(page, db, "like(b1)")
    expect(page.get_by_role("alert")).to_be_empty()


def test_a_dropped_photo_gives_blobs_and_boxes_that_survive_a_reload(page, db):
    visit(page)
    page.wait_for_selector("#library .photo")
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "mine.png"));
        dispatchEvent(new DragEvent("drop", {dataTransfer}));
    }"""
    page.evaluate(drop, list(b"not a picture"))
    expect(page.locator("#toast")).to_contain_text("Can't use mine.png")
    page.evaluate(drop, list(paintings.png(60)))
    found, photo = db.segment(paintings.png(60)), page.locator("#inspector .photo")
    page.mouse.click(*at(photo, *deepest(found.labels, 1)))
    expect(page.locator("#text")).to_have_value(re.compile(r"like\(:photo_\w+_1\)"))
    text = page.input_value("#text")
    page.reload()
    shows(page, db, text, bindings={text[5:-1]: found.blobs[0]})

    page.locator(".preview").click()
    drag(page, photo, (0.25, 0.25), (0.75, 0.75))
    expect(page.locator("#text")).to_have_value(re.compile(r"AND like\(:box_\w+\)"))
    page.reload()
    expect(page.locator(".term .about").last).to_contain_text(re.compile("2[4-8]%"))
    expect(page.locator("#ranking .chip")).to_have_count(2 * 24)


def test_the_sketch_pad_is_the_querys_sketches(page, db):
    visit(page, view="sketch")
    pad = page.locator("#pad")
    page.get_by_label("blue", exact=True).check()
    page.mouse.click(*at(pad, 0.5, 0.2))
    page.mouse.click(*at(pad, 0.2, 0.8))
    page.get_by_label("green", exact=True).check()
    page.get_by_label("smooth").check()
    drag(page, pad, (0.2, 0.8), (0.6, 0.7))
    page.keyboard.press("ArrowRight")
    sky = "like(sketch(color='blue', area=0.1, x=0.5, y=0.2))"
    shows(page, db, f"{sky} AND like(sketch(color='green', area=0.1, x=0.65, y=0.7, contrast=0))")
    page.keyboard.press("Delete")
    shows(page, db, sky)
    page.fill("#text", "like(sketch(color='red', x=0.1, y=0.9))")
    expect(pad.get_by_role("button")).to_have_accessible_name(re.compile("red blob, 10% across"))


def test_judging_shuffles_the_best_and_stores_them_in_rank_order(page, db):
    visit(page, view="judge", q="like(b1)")
    best, boxes = [x.image_id for x in db.query("like(b1)", 15)], page.locator("#candidates input")
    expect(boxes).to_have_count(15)
    dealt = boxes.evaluate_all("boxes => boxes.map(x => +x.value)")
    assert dealt != best and sorted(dealt) == sorted(best)
    boxes.nth(0).check()
    boxes.nth(4).check()
    page.get_by_label("Looks").check()
    page.get_by_label("Your name").fill(MARKUP)
    page.get_by_role("button", name="Save 2 ticks").click()
    expect(page.locator("#rounds td")).to_have_text(["like(b1)", "looks", MARKUP, "2 of 15", "13%"])
    ticked = [x for x in best if x in (dealt[0], dealt[4])]
    assert db.judgements() == [("like(b1)", "looks", MARKUP, best, ticked)]


def test_the_keyboard_alone_builds_a_query_and_asks_why(page, db):
    def tab_to(element):
        element.wait_for()
        for _ in range(40):
            page.keyboard.press("Tab")
            if element.evaluate("x => x === document.activeElement"):
                return
        pytest.fail(f"Tab never reached {element}")

    visit(page)
    tab_to(page.locator("#library .caption").first)
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("More like this: b1", exact=True))
    page.keyboard.press("Enter")
    shows(page, db, "like(b1)")
    page.locator("#text").focus()
    tab_to(page.locator(".term").get_by_label("Texture"))
    page.keyboard.press("ArrowRight")
    second = shows(page, db, "like(b1, texture=0.6)")[1]
    tab_to(page.locator("#ranking .caption").nth(1))
    page.keyboard.press("Enter")
    reasons = db.explain("like(b1, texture=0.6)", second.image_id)
    expect(page.locator(".reason tr")).to_contain_text([f"{x['distance']:.3f}" for x in reasons])


def test_a_phone_shows_names_and_metadata_as_text_within_its_width(page):
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page)
    page.wait_for_selector("#library .photo")
    page.get_by_label("Collection").select_option("odd")
    page.get_by_role("button", name=MARKUP).click()
    expect(page.locator("#inspector-title")).to_have_text(f"{MARKUP}.png")
    expect(page.locator("#inspector dd").last).to_have_text(MARKUP)
    expect(page.locator("img[src=x]")).to_have_count(0)
    page.get_by_label("More like this: Whole image").click()
    page.locator("#fold").click()
    expect(page.locator(".term")).to_contain_text("the whole image")
    for view in ("Browse", "Results", "Sketch", "Judge"):
        page.get_by_role("navigation").get_by_text(view).click()
        wider = "parts => parts.filter(x => x.scrollWidth > x.clientWidth).map(x => x.tagName)"
        assert page.locator("html, main, #query").evaluate_all(wider) == []


def test_an_empty_database_says_how_to_fill_it(page):
    page.route("**/api/collections?", lambda route: route.fulfill(json=[]))
    visit(page)
    expect(page.locator("main")).to_contain_text("blobsql ingest")
