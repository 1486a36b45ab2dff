"""The page's flows in Chromium, against a real `blobsql serve`."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import paintings
from blobsql import Region, Source
from blobsql.drawing import palette
from browsing import at, carry, click, covers, deepest, drag, painted, press, shows, swipe, visit
from samples import IMAGES, LONG_NAME, MARKUP, ingest


def test_the_link_lets_one_browser_in_and_leaves_no_secret_in_the_address(page, link):
    page.goto("/")
    expect(page.locator("main")).to_contain_text("Open the link that blobsql serve printed")
    page.goto(link)
    page.wait_for_selector("#library .photo")
    assert "token" not in page.url and page.context.cookies() == []
    page.goto("/?token=wrong")
    expect(page.locator("main")).to_contain_text("This browser hasn't been let in")
    page.goto("/")
    page.wait_for_selector("#library .photo")


def test_browse_point_click_refine_and_go_back(page, db):
    visit(page)
    photos = page.locator("#library .photo")
    expect(photos).to_have_count(48)
    photos.last.scroll_into_view_if_needed()
    expect(photos).to_have_count(IMAGES)

    image, photo = db.image(2), photos.nth(1)
    page.mouse.move(*at(photo, *deepest(image.labels, 2)))
    expect(photo.locator(".label")).to_contain_text(f"b{image.blobs[1].id}")
    assert (covers(photo.locator(".lit"), image.labels.shape) == (image.labels == 2)).mean() > 0.98
    page.mouse.down()
    page.mouse.up()
    first = f"like(b{image.blobs[1].id})"
    shows(page, db, first)
    press(page, "Show more")
    other = db.image(shows(page, db, first, k=48)[-1].image_id)

    click(page.locator("#ranking .photo").last, *deepest(other.labels, 1))
    assert page.locator("main").evaluate("x => x.scrollTop") > 0
    press(page, "Without this")
    second = f"{first} AND NOT like(b{other.blobs[0].id})"
    shows(page, db, second)
    assert page.locator("main").evaluate("x => x.scrollTop") == 0
    page.go_back()
    shows(page, db, first, k=48)
    page.reload()
    shows(page, db, first, k=48)
    page.go_forward()
    shows(page, db, second)


def test_back_closes_the_inspector_and_undoes_nothing(page, db):
    visit(page, q="like(b1)")
    shows(page, db, "like(b1)")
    press(page.locator(".term"), "NOT")
    shows(page, db, "NOT like(b1)")
    for leave in (page.go_back, lambda: page.keyboard.press("Escape")):
        page.locator("#ranking .caption").first.click()
        expect(page).to_have_url(re.compile("photo="))
        leave()
        expect(page).not_to_have_url(re.compile("photo="))
        expect(page.locator("#inspector")).to_be_hidden()
        shows(page, db, "NOT like(b1)")
    page.go_back()
    shows(page, db, "like(b1)")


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
        assert (covers(mark, image.labels.shape) == (image.labels == number)).mean() > 0.97
        color = terms.nth(place).locator(".about b").evaluate("x => getComputedStyle(x).color")
        expect(mark).to_have_css("stroke", color)

    page.get_by_label("Remove b9").click()
    page.get_by_label("Remove b6").click()
    press(terms.last, "NOT")
    shows(page, db, "like(b1, background=0.5) AND NOT like(b12)")

    page.fill("#text", "above(b2, like(b3, texture=3))")
    expect(joints).to_have_count(1)
    expect(joints).to_have_value("above")
    expect(terms.last.get_by_label("Texture")).to_have_value("3")


def test_labels_counts_and_same_have_controls(page, db):
    visit(page, collection="farm")
    expect(page.locator("#suggestions button")).to_have_text(["cow", "grass", "head"])
    press(page.locator("#suggestions"), "head")
    page.get_by_label("Label", exact=True).select_option("cow")
    press(page, "Count these")
    shows(page, db, "count(label('cow')) >= 2", collection="farm")
    expect(page.locator("#ranking .card").first.locator(".mark")).to_have_count(2)
    page.get_by_label("Comparison").select_option("=")
    page.get_by_label("How many").fill("1")
    shows(page, db, "count(label('cow')) = 1", collection="farm")
    visit(
        page,
        collection="farm",
        q="count(label('cow')) = 1",
        photo=db.image_id("farm1", collection="farm"),
    )
    expect(page.locator("#inspector .photo .mark.against")).to_have_count(1)
    page.keyboard.press("Escape")

    press(page, "Stop counting")
    press(page.locator("#suggestions"), "head")
    press(page.locator(".term").last, "NOT")
    page.get_by_label("Joined by").select_option("same")
    press(page.locator("#suggestions"), "grass")
    page.get_by_label("Joined by").last.select_option("near")
    text = "near(same(label('cow') AND NOT label('head')), label('grass'))"
    shows(page, db, text, collection="farm")
    marks = page.locator("#ranking .card").first.locator(".mark")
    for mark, place in zip(marks.all(), (0, 2), strict=True):
        expect(mark).to_have_css("stroke", f"rgb{tuple(palette.color(place))}")
    press(page, "Remove grass")
    press(page, "Let them be different blobs")
    shows(page, db, "label('cow') AND NOT label('head')", collection="farm")


def test_boxes_and_masks_that_overlap_are_seen_and_picked(page, db):
    visit(page, collection="farm")
    image, photo = db.collection("farm").image("farm0"), page.locator("#library .photo").first
    blobs = {x.label: x for x in image.blobs}
    for label, point in (("grass", (0.9, 0.9)), ("cow", (0.5, 0.3)), ("head", (0.3, 0.4))):
        page.mouse.move(*at(photo, *point))
        expect(photo.locator(".label")).to_contain_text(f"b{blobs[label].id} · {label}")
        area = covers(photo.locator(".lit"), image.labels.shape).mean()
        assert area == pytest.approx(blobs[label].area, abs=0.01)
    click(photo, 0.3, 0.4)
    expect(page.locator("#menu .under")).to_have_count(2)
    press(page.locator("#menu"), re.compile("Blob .*cow"))
    press(page, "Search for this")
    shows(page, db, f"like(b{blobs['cow'].id})", collection="farm")
    click(page.locator("#ranking .photo").first, 0.9, 0.9)
    press(page, "With this label")
    shows(page, db, f"like(b{blobs['cow'].id}) AND label('grass')", collection="farm")


def test_a_photo_is_found_by_name_folder_or_metadata_and_a_search_kept_to_those(page, db):
    visit(page, collection="files")
    names = page.locator("#library .name")
    for words, found in (
        ("742", ["742.png"]),
        ("trip/", ["742.png", LONG_NAME]),
        ("ZÜRICH", ["742.png"]),
        ("sao paulo", ["742.png"]),
        ("742 img", []),
    ):
        page.fill("#only", words)
        expect(page.locator("#browse-note")).to_have_text(f"{len(found)} of 3 images")
        expect(names).to_have_text(found)
    page.fill("#only", "trip/")
    page.fill("#text", "like(b1)")
    among = db.where("path LIKE '%/Trip/%'")
    shows(page, db, "like(b1)", collection="files", among=among)
    expect(page).to_have_url(re.compile("only=trip"))
    page.reload()
    shows(page, db, "like(b1)", collection="files", among=among)

    name = page.locator("#ranking .name", has_text=LONG_NAME)
    assert name.evaluate("x => x.scrollHeight <= x.clientHeight && x.scrollWidth <= x.clientWidth")
    expect(name.locator("span")).to_have_text("502.png")
    assert name.locator("span").evaluate("x => x.getClientRects().length") == 1
    expect(name.locator("..")).to_have_attribute("title", re.compile(f"/Trip/{LONG_NAME}$"))


def test_any_photo_shows_its_score_its_rank_and_each_step_of_the_term_that_failed(page, db):
    text = "like(b1) AND NOT like(b6) WEIGHT 0.9"
    last = db.query(text, IMAGES)[-1]
    visit(page, q=text, view="browse", only=f"i{last.image_id}")
    page.locator("#library .caption").click()
    why = page.locator(".why")
    expect(why).to_contain_text(f"Scores {last.score:.3f}, rank {IMAGES} of {IMAGES} images")
    negated = last.matches[1]
    lines = why.locator(".reason").last.locator("p")
    expect(lines.locator("code")).to_have_text(["like(b6)", "after NOT", "after WEIGHT 0.9"])
    expect(lines.locator("b")).to_have_text(
        [f"{x['score']:.3f}" for x in (negated, *negated["steps"])]
    )
    decided = why.locator("p", has_text="decided")
    expect(decided).to_contain_text(re.compile(f"fails: under 0[.]\\d+.*{last.score:.3f}"))


def test_originals_results_and_code_are_what_is_on_screen(page, db, sql, folder, capsys):
    def saved(name):
        with page.expect_download() as download:
            press(page, name)
        return download.value.suggested_filename, Path(download.value.path()).read_bytes()

    def copied(language):
        page.evaluate("navigator.clipboard.writeText('')")
        press(page, language)
        while not (code := page.evaluate("navigator.clipboard.readText()")):
            expect(page.locator("#toast")).to_have_text("Copied")
        return code

    visit(page, q="like(b1)", k=48, only="p")
    ids = [x.image_id for x in shows(page, db, "like(b1)", k=48)]
    rows = csv.DictReader(saved("CSV")[1].decode("utf-8-sig").splitlines())
    assert [int(row["image_id"]) for row in rows] == ids
    assert [x["id"] for x in json.loads(saved("COCO")[1])["images"]] == ids
    page.locator("#extent").select_option("all")
    reaching = db.query("like(b1)", min_score=db.collections()[0]["cutoff"])
    assert len(saved("CSV")[1].splitlines()) == 1 + len(reaching)
    assert [row[1] for row in sql(copied("SQL"))] == ids
    exec(copied("Python"), {})
    assert re.findall(r" i(\d+) ", capsys.readouterr().out) == [*map(str, ids)]

    visit(page, collection="files", photo=db.image_id("742.png"))
    assert saved("Download") == ("742.png", (folder / "Trip/742.png").read_bytes())
    with page.context.expect_page() as opened:
        press(page, "Open the original")
    expect(opened.value.locator("img")).to_have_js_property("naturalWidth", 72)


@pytest.mark.parametrize("overlapping", [False, True])
def test_both_outlines_show_along_a_shared_border(page, db, overlapping):
    left = np.broadcast_to(np.arange(96) < 48, (64, 96))
    regions = [Region((0, 0, 0.5, 1), label="1"), Region((0.1, 0, 0.5, 1), label="2")]
    given = {"regions": regions} if overlapping else {"labels": 2 - left}
    name = f"halves {overlapping}"
    (image,) = ingest(db.collection(name), Source(np.zeros((64, 96, 3), np.uint8), "x", **given))
    visit(page, collection=name, q="label('1') AND label('2')", photo=image)
    expect(page.locator("#inspector .photo .mark")).to_have_count(2)
    for place in (0, 1):
        found = painted(page.locator("#inspector .photo"), palette.color(place))
        rows, columns = found.shape
        assert found[rows // 4 : -rows // 4, columns // 2 - 9 : columns // 2 + 9].any(axis=1).all()


def test_a_photo_that_was_removed_meanwhile_leaves_the_page_and_the_query_alone(page, db):
    gone, _ = paintings.ingest(db.collection("fleeting"), [70, 71])
    visit(page, collection="fleeting")
    expect(page.locator("#library .photo")).to_have_count(2)
    db.remove([gone])
    click(page.locator("#library .photo").first, 0.5, 0.5)
    expect(page.locator("#toast")).to_have_text("P70 has been removed from the collection")
    expect(page.locator("#library .name")).to_have_text(["p71"])
    expect(page.locator("#text")).to_have_value("")


def test_a_link_finds_its_collection_and_another_recipe_takes_what_it_can(page, db):
    blob = db.image("p60").blobs[0].id
    sketches = "like(sketch(color='red'), categories=2) OR sketch(color='blue')"
    visit(page, q=(text := f"b{blob} AND ({sketches})"))
    shows(page, db, text, collection="shop")
    page.get_by_label("Collection").select_option("default")
    shows(page, db, "like(sketch(color='red')) OR sketch(color='blue')")
    expect(page.locator("#toast")).to_contain_text(
        re.compile(f"b{blob} .*describes photos in another way.*settings of sketch")
    )
    page.go_back()
    shows(page, db, text, collection="shop")


def test_a_drag_is_one_step_back_and_its_last_position_wins(page, db):
    visit(page, q="like(b1)")
    shows(page, db, "like(b1)")
    drag(page.locator(".term").get_by_label("Background"), (0.02, 0.5), (1, 0.5))
    shows(page, db, "like(b1, background=4)")
    expect(page).to_have_url(re.compile("background%3D4"))
    page.go_back()
    shows(page, db, "like(b1)")


def test_no_control_replaces_text_that_has_a_typo_or_awaits_its_answer(page, db):
    visit(page, q="like(b1)")
    shows(page, db, "like(b1)")
    slider, held = page.locator(".term").first.get_by_label("Background"), []
    page.fill("#text", "like(b1) AND like(b6")
    expect(page.get_by_role("alert")).to_contain_text("ends early")
    drag(slider, (0.02, 0.5), (1, 0.5))
    page.locator("#ranking .good").first.click()
    expect(page.locator("#toast")).to_contain_text("has a fault")
    expect(page.locator("#text")).to_have_value("like(b1) AND like(b6")

    page.route("**/api/query", lambda route: held.append(route), times=1)
    with page.expect_request("**/api/query"):
        page.fill("#text", "like(b1) AND like(b6)")
    slider.fill("2")
    held[0].continue_()
    shows(page, db, "like(b1, background=2) AND like(b6)")


def test_faults_are_marked_in_place_and_failures_can_be_retried(page, db):
    visit(page, q="-- 🐅\nlike(b1, colr=1)")
    expect(page.locator("#marks mark")).to_have_text("colr")
    expect(page.get_by_role("alert")).to_contain_text('did you mean "color"?')

    page.fill("#text", "like(b1) OR like(b99999)")
    expect(page.locator("#marks mark")).to_have_text("b99999")
    page.route("**/api/query", lambda route: route.abort(), times=1)
    page.get_by_label("Remove b99999").click()
    expect(page.locator("#results")).to_contain_text("Can't reach the server")
    press(page, "Try again")
    shows(page, db, "like(b1)")
    expect(page.get_by_role("alert")).to_be_empty()


def test_a_dropped_photo_gives_blobs_and_boxes_that_survive_a_reload(page, db):
    visit(page)
    page.wait_for_selector("#library .photo")
    carry(page, b"not a picture")
    expect(page.locator("#toast")).to_contain_text("Can't use mine1.png")
    carry(page, paintings.png(60))
    found, photo = db.segment(paintings.png(60)), page.locator("#inspector .photo")
    expect(photo).to_be_visible()
    carry(page, b"", event="dragover")
    expect(page.locator("#drop")).to_be_visible()
    expect(page.locator("#drop")).to_be_hidden()
    click(photo, *deepest(found.labels, 1))
    expect(page.locator("#text")).to_have_value(re.compile(r"like\(:photo_\w+_1\)"))
    text = page.input_value("#text")
    page.reload()
    shows(page, db, text, bindings={text[5:-1]: found.blobs[0]})

    for gesture, end, area in ((drag, (0.75, 0.25), "1%"), (swipe, (0.75, 0.75), "2[4-8]%")):
        page.locator(".preview").first.click()
        gesture(photo, (0.25, 0.25), end)
        press(page, "With this too")
        expect(page.locator(".term .about").last).to_contain_text(re.compile(f"box_.*{area}"))
    expect(page).to_have_url(re.compile("box_.*box_"))
    page.reload()
    expect(page.locator("#ranking .chip")).to_have_count(3 * 24)


def test_each_collection_keeps_its_own_cut_of_a_photo_until_it_is_told_to_forget(page, db):
    picture, kept = paintings.png(64), page.locator("#dropped .card")
    cuts = {name: db.segment(picture, collection=name) for name in ("default", "files")}
    assert cuts["default"].blobs != cuts["files"].blobs
    for name, found in cuts.items():
        visit(page, collection=name)
        expect(page.locator("#browse-title")).to_have_text(name)
        carry(page, picture)
        click(page.locator("#inspector .photo"), *deepest(found.labels, 1))
        expect(page.locator("#text")).to_have_value(re.compile("photo"))
        text = page.input_value("#text")
        shows(page, db, text, collection=name, bindings={text[5:-1]: found.blobs[0]})

    visit(page, collection="files")
    page.once("dialog", lambda dialog: dialog.dismiss())
    press(page, "Forget them")
    page.reload()
    expect(kept).to_have_count(1)
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Forget them")
    expect(kept).to_have_count(0)
    visit(page, collection="default")
    expect(kept).to_have_count(1)


def test_photos_in_local_storage_are_taken_over_and_no_number_of_boxes_pushes_them_out(page, db):
    visit(page)
    page.wait_for_selector("#library .photo")
    script = """async (bytes) => {
        const api = await import("./api.js");
        const photo = await api.upload("segment", {}, new Uint8Array(bytes));
        for (const blob of photo.blobs) delete blob.mask, delete blob.label;
        const kept = {...photo, path: "old.png", collection: "default", bulk: "x".repeat(1e6)};
        localStorage.setItem("blobsql.uploads", JSON.stringify([kept]));
    }"""
    page.evaluate(script, list(paintings.png(60)))
    page.reload()
    for boxes in range(1, 4):
        drag(page.locator("#dropped .photo"), (0.1, 0.1), (0.2 + boxes / 5, 0.8))
        if boxes > 1:
            press(page, "With this too")
        expect(page.locator("#ranking .chip")).to_have_count(boxes * 24)
        press(page.get_by_role("navigation"), "Browse")
    page.reload()
    expect(page.locator("#dropped .name")).to_have_text(["old.png"])


def test_the_sketch_pad_is_the_querys_sketches(page, db):
    page.set_viewport_size({"width": 901, "height": 900})
    visit(page, view="sketch")
    pad, tools = page.locator("#pad"), page.locator("#tools h2")
    page.get_by_label("blue", exact=True).check()
    assert pad.bounding_box()["width"] > 400
    click(pad, 0.5, 0.2)
    page.get_by_label("green", exact=True).check()
    page.get_by_label("smooth").check()
    click(pad, 0.2, 0.8)
    drag(pad, (0.2, 0.8), (0.6, 0.7))
    page.keyboard.press("ArrowRight")
    sky = "like(sketch(color='blue', area=0.1, x=0.5, y=0.2))"
    grass = "like(sketch(color='green', area=0.1, contrast=0, x=0.65, y=0.7))"
    shows(page, db, f"{sky} AND {grass}")
    expect(tools).to_have_text("The next blob")

    click(pad, 0.5, 0.2)
    for key in ("Tab", "Tab", "ArrowRight"):  # past the other blob, to the next colour
        page.keyboard.press(key)
    sky = sky.replace("blue", "purple")
    shows(page, db, f"{sky} AND {grass}")
    click(pad, 0.65, 0.7)
    page.keyboard.press("Delete")
    shows(page, db, sky)
    page.fill("#text", "like(sketch(color='red', x=0.1, y=0.9))")
    expect(pad.get_by_role("button")).to_have_accessible_name(re.compile("red blob, 10% across"))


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
    tab_to(page.get_by_label("Use b1", exact=True))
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
    blob = second.matches[0]["blob_id"]
    tab_to(page.get_by_label(f"Use b{blob}", exact=True))
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")  # on "More like this"
    shows(page, db, "like(:taught_b1)", bindings={"taught_b1": {"good": [1, blob]}})


def test_a_phone_shows_names_and_metadata_as_text_within_its_width(page):
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page)
    page.wait_for_selector("#library .photo")
    page.get_by_label("Collection").select_option("files")
    press(page, MARKUP)
    expect(page.locator("#inspector-title")).to_have_text(f"{MARKUP}.png")
    expect(page.locator("#inspector dd").last).to_have_text(MARKUP)
    expect(page.locator("img[src=x]")).to_have_count(0)
    page.get_by_label("Use Whole image").click()
    page.locator("#fold").click()
    expect(page.locator(".term")).to_contain_text("the whole image")
    for view in ("Browse", "Results", "Sketch", "Judge"):
        page.get_by_role("navigation").get_by_text(view).click()
        wider = "parts => parts.filter(x => x.scrollWidth > x.clientWidth).map(x => x.tagName)"
        assert page.locator("html, main, #query").evaluate_all(wider) == []


def test_an_empty_database_says_how_to_fill_it_for_words(page):
    page.route("**/api/collections?", lambda route: route.fulfill(json=[]))
    visit(page)
    expect(page.locator("main")).to_contain_text("blobsql ingest ~/Pictures --recipe objects")
