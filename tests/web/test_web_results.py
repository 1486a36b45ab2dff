"""The top box, and that the page says only what is so, in Chromium."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import paintings
from blobsql import Region, Source
from browsing import at, carry, click, deepest, press, shows, visit
from samples import IMAGES, ingest

UPRIGHT, SIDEWAYS = {"width": 360, "height": 640}, {"width": 844, "height": 330}


def search(page, words):
    page.fill("#words", words)
    page.press("#words", "Enter")


def scrolled(page):
    return page.locator("main").evaluate("x => x.scrollTop")


def test_any_text_is_read_as_cards_that_can_be_changed_or_removed(page, db, things):
    visit(page, collection=things)
    expect(page.locator("#words")).to_be_focused()
    page.keyboard.type("a dog on grass, no cars\n")
    reading = db.interpret("a dog on grass, no cars", collection=things)
    shows(page, db, reading, collection=things)
    boxes = page.locator(".term .about input")
    assert boxes.evaluate_all("x => x.map(y => y.value)") == [
        "a dog on grass",
        "dog",
        "grass",
        "car",
    ]
    boxes.last.fill("ball")
    boxes.last.press("Enter")
    shows(page, db, reading.replace("'car'", "'ball'"), collection=things)
    expect(page.locator("#words")).to_have_value("")

    page.set_viewport_size(UPRIGHT)
    press(page, "Take out scene")
    press(page, "Take out “grass”")
    shows(page, db, "'dog' AND NOT 'ball'", collection=things)
    press(page.locator("#reading"), "NOT “ball”")
    expect(boxes.last).to_be_in_viewport()
    page.click("#fold")
    page.fill("#words", "2021")
    press(page.locator("#asking"), "Add")
    shows(page, db, "'dog' AND NOT 'ball' AND taken('2021')", collection=things)
    expect(page.locator("#results")).to_contain_text("No image fits all of this")


def test_a_refused_text_shows_no_photos_and_its_message_goes_with_the_next_search(page, db):
    visit(page, collection="farm")
    search(page, "cow")
    shows(page, db, "label('cow')", collection="farm")
    search(page, "cow " * 600)
    expect(page.locator("#results")).to_contain_text("passes the limit")
    expect(page.locator("#ranking .card, .term")).to_have_count(0)
    press(page.locator("#suggestions"), "cow")
    page.fill("#words", "cow " * 600)
    press(page.locator("#asking"), "Add")
    expect(page.locator("#toast")).to_contain_text("passes the limit")
    search(page, "farm2")
    assert not page.locator("#toast").is_visible()
    shows(page, db, "named('farm2')", collection="farm")
    expect(page.locator("#results")).not_to_contain_text("passes the limit")


def test_tags_and_facets_are_words_to_click_and_labels_are_told_from_them(page, db, things):
    # Untrained models see nothing, so these routes' answers are the test's own.
    def vocabulary(route):
        route.fulfill(json=route.fetch().json() | {"words": ["sky"]})

    asked = []
    facets = [{"word": "cow", "images": 4}, {"word": "disc", "images": 3}]
    page.route("**/api/vocabulary?*", vocabulary)
    page.route("**/api/facets", lambda x: (asked.append(x.request), x.fulfill(json=facets)))
    page.route("**/tags?", lambda route: route.fulfill(json=[{"word": "ball", "blob_id": 1}]))
    visit(page, collection=things)
    expect(page.get_by_role("group", name="Words").get_by_role("button")).to_have_text(["sky"])
    press(page.get_by_role("group", name="Labels"), "cow")
    results = shows(page, db, "label('cow')", collection=things)
    press(page.get_by_role("group", name="In these results"), "cow")
    assert asked[0].post_data_json["among"] == [x.image_id for x in results]
    shows(page, db, "label('cow') AND 'cow'", collection=things)
    expect(page.locator(".term .about span")).to_have_text(["a label", "a thing, in words"])
    expect(page.locator("#suggestions .word")).to_have_text(["disc3"])

    page.locator("#ranking .caption").first.click()
    press(page.get_by_role("group", name="What it shows"), "ball")
    shows(page, db, db.interpret("ball", collection=things), collection=things)
    page.fill("#text", "label('head') AND count(label('cow')) >= 2 WEIGHT 0.5")
    expect(page.locator("#ranking .card").first.locator(".mark")).to_have_count(3)
    expect(page.locator("#ranking .card:has(.weak) .name")).to_have_text(["farm0", "farm2"])
    search(page, "label: head")
    shows(page, db, "label('head')", collection=things)


def test_a_doubtful_label_is_offered_and_can_be_corrected(page, db):
    def swatch(number, color, label):
        picture = np.full((16, 16 + number, 3), color, np.uint8)
        return Source(picture, f"s{number}", regions=[Region((0, 0, 1, 1), label=label)])

    kinds = [((220, 30, 30), "red")] * 4 + [((30, 30, 220), "blue")] * 4 + [((220, 30, 30), "blue")]
    swatches = db.collection("swatches")
    ingest(swatches, [swatch(number, *kind) for number, kind in enumerate(kinds)])
    visit(page, collection="swatches")
    press(page.get_by_role("navigation"), "Labels")
    card = page.locator("#doubts .card").first
    expect(card.locator(".name")).to_have_text("s8")
    for action, label in (("Make it red", "red"), ("Undo", "blue")):
        press(card, action)
        expect(card.locator(".foot b")).to_have_text(label)
        assert swatches.image("s8").blobs[0].label == label


def test_a_failed_filter_says_so_and_a_found_photos_blob_is_searched_for_everywhere(page, db):
    visit(page, q="like(b1)")
    shows(page, db, "like(b1)")
    page.route("**/api/find?*", lambda route: route.abort())
    page.fill("#only", "p37")
    expect(page.locator("#results")).to_contain_text("Can't reach the server")
    press(page.get_by_role("navigation"), "Browse")
    expect(page.locator("#browse")).to_contain_text("Can't reach the server")
    page.unroute("**/api/find?*")
    press(page, "Try again")
    expect(page.locator("#library .name")).to_have_text(["p37"])

    image = db.image("p37")
    click(page.locator("#library .photo"), *deepest(image.labels, 1))
    press(page, "Or with this")
    shows(page, db, f"like(b1) OR like(b{image.blobs[0].id})")
    expect(page.locator("#only")).to_have_value("")


def test_counts_collections_and_exports_follow_the_database(page, db):
    growing = db.collection("growing")
    paintings.ingest(growing, [80, 81])
    page.clock.install()
    visit(page, collection="growing", q=(text := "sketch(color='pink')"), view="browse")
    expect(page.locator("#library .photo")).to_have_count(2)
    expect(page.locator("#results-note")).to_have_text("Top 2 of 2 images")
    paintings.ingest(growing, [82, 83])
    paintings.ingest(db.collection("newest"), [84])
    page.clock.fast_forward(5000)
    expect(page.locator("#browse-note")).to_contain_text("4 images")
    expect(page.locator("#library .photo")).to_have_count(4)
    expect(page.locator("#collection option[value=newest]")).to_have_count(1)
    press(page.get_by_role("navigation"), "Results")
    press(page, "There are now 4 images")
    first, *others = [x.image_id for x in shows(page, db, text, collection="growing")]
    expect(page.locator("#results-note")).to_have_text("Top 4 of 4 images")

    db.remove([first])
    paintings.ingest(growing, [85])
    with page.expect_download() as download:
        press(page, "CSV")
    rows = csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines())
    assert [int(row["image_id"]) for row in rows] == others
    expect(page.locator("#toast")).to_contain_text("Saved 3 results. The rest have left")
    page.locator("#extent").select_option("all")
    press(page, "CSV")
    expect(page.locator("#toast")).to_contain_text(re.compile("No image reaches .*No file"))
    paintings.ingest(db.collection("linked"), [86])
    visit(page, collection="linked")
    expect(page.locator("#library .name")).to_have_text(["p86"])


def test_the_reasons_name_the_part_of_a_relation_that_failed(page, db):
    image = db.image_id("farm0", collection="farm")
    visit(page, collection="farm", q="above(label('head'), label('sky'))", photo=image)
    lines = page.locator(".reason p")
    expect(lines).to_contain_text(
        ["above", "label('head'), anywhere1.000", "'sky'), anywherefails"]
    )
    visit(page, collection="farm", q="above(label('grass'), label('head'))", photo=image)
    expect(lines.last).to_have_text("Both are there, but not arranged as above")


def test_messages_are_in_the_pages_terms(page, db):
    visit(page, collection="farm", q="label('cwo')")
    expect(page.locator("#results")).to_contain_text("No blob has the label “cwo”")
    expect(page.locator("#ranking .card")).to_have_count(0)
    for text, message in {
        "b124000": "No photo here has b124000. Its photo may have been removed",
        f"b{db.image('p60').blobs[0].id}": "from a collection that describes photos in another way",
        ":photo_1a2b_3": "uses a photo that this browser doesn't have",
    }.items():
        page.fill("#text", text)
        expect(page.locator("#fault")).to_contain_text(message)


def test_a_scrollbar_or_a_double_click_does_nothing_twice(page, db):
    page.set_viewport_size({"width": 1000, "height": 520})
    visit(page, collection="farm")
    page.locator("#suggestions").get_by_text("cow").dblclick(delay=50)
    shows(page, db, "label('cow')", collection="farm")
    page.mouse.dblclick(*at(page.locator("#ranking .photo").first, 0.9, 0.9), delay=50)
    expect(page.locator("#menu")).to_be_visible()
    page.keyboard.press("Escape")

    dialog = page.locator("#inspector")
    page.locator("#ranking .caption").first.click()
    expect(dialog.locator(".reason")).to_be_visible()
    page.mouse.move(5, 5)
    page.mouse.down(click_count=2)  # the second press, once the first has opened it
    page.mouse.up(click_count=2)
    dialog.locator(".blobs").evaluate("x => x.style.minHeight = '100vh'")
    assert dialog.evaluate("x => x.offsetWidth - x.clientWidth") > 6  # its scrollbar's width
    box = dialog.bounding_box()
    page.mouse.click(box["x"] + box["width"] - 5, box["y"] + box["height"] - 40)
    page.wait_for_function("() => document.querySelector('#inspector').scrollTop > 0")
    expect(dialog).to_be_visible()
    page.mouse.click(5, 5)
    expect(dialog).to_be_hidden()
    shows(page, db, "label('cow')", collection="farm")


@pytest.mark.parametrize(("view", "listing"), [("results", "#ranking"), ("browse", "#library")])
def test_back_and_a_reload_return_to_the_same_place(page, db, view, listing):
    def returns():
        page.wait_for_function("top => document.querySelector('main').scrollTop == top", arg=place)

    visit(page, q="like(b1)", view=view, k=96)
    photos = page.locator(f"{listing} .photo")
    photos.nth(47).scroll_into_view_if_needed()
    expect(photos).to_have_count(IMAGES)
    click(photos.last, 0.5, 0.5)
    place = scrolled(page)
    assert place > 0
    press(page, "Or with this")
    expect(page.locator("#ranking .chip")).to_have_count(2 * 24)
    assert scrolled(page) == 0
    page.go_back()
    returns()
    page.reload()
    returns()


def test_more_results_can_be_shown_after_the_960th(page, db):
    # One real result stands for all, and only the first has its picture, so that this is quick.
    def many(route):
        answer = route.fetch().json()
        count = min(route.request.post_data_json["k"], 1500)
        copies = [answer["results"][0] | {"image_id": 10**6 + n} for n in range(count - 1)]
        asked.append(count)
        route.fulfill(json=answer | {"results": answer["results"][:1] + copies})

    def counted(route):
        route.fulfill(json=[x | {"images": 1500} for x in route.fetch().json()])

    asked = []
    page.route("**/api/query", many)
    page.route("**/api/collections?", counted)
    visit(page, q="like(b1)", k=960)
    press(page, "Show more")
    expect(page.get_by_role("button", name="Show more")).to_have_count(0)
    assert asked == [960, 1500]


def test_each_of_several_dropped_photos_is_kept_or_refused_by_name(page):
    visit(page, view="sketch")
    page.wait_for_selector("#tools h2")
    carry(page, paintings.png(60), b"not a picture", paintings.png(61))
    expect(page.locator("#toast")).to_contain_text("Can't use mine2.png")
    expect(page.locator("#dropped .name")).to_have_text(["mine3.png", "mine1.png"])
    expect(page.locator("#dropped")).to_be_in_viewport()


def test_the_sketch_pad_offers_only_colors_that_the_recipe_can_run(page, db, things):
    visit(page, view="sketch")
    page.locator("#tools [type=color]").fill("#123456")
    visit(page, view="sketch", collection=things)
    expect(page.locator("#tools [type=color]")).to_have_count(0)
    press(page, "Add a blob")
    shows(page, db, "like(sketch(color='orange', x=0.5, y=0.5))", collection=things)


def test_a_phone_keeps_a_sketchs_results_and_the_blob_menu_in_sight(page, db):
    visit(page, view="sketch", q="sketch(color='red') AND b1 AND b6 AND b9")
    for size in (UPRIGHT, SIDEWAYS):
        page.set_viewport_size(size)
        for part in ("#pad", "#ranking .photo", ".paints"):
            expect(page.locator(part).first).to_be_in_viewport(ratio=0.99)
    visit(page, q="b1 AND b6 AND b9", view="browse")
    click(page.locator("#library .photo").nth(7), 0.5, 0.5)
    assert page.locator("#menu").evaluate("x => x.scrollHeight") > SIDEWAYS["height"] - 16
    expect(page.locator("#menu")).to_be_in_viewport(ratio=0.99)
    press(page, "Without this")
    expect(page.locator(".term")).to_have_count(4)
