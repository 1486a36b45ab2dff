"""The page's marks, saved names and judging, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from browsing import click, deepest, drag, press, shows, visit
from samples import MARKUP


@pytest.fixture(autouse=True)
def _no_names_or_rounds(sql):
    yield
    sql("DELETE FROM blobsql.examples; DELETE FROM blobsql.judgement")


def blob_of(result, term=0):
    return result.matches[term]["blob_id"]


def test_marks_teach_at_once_survive_a_reload_and_are_saved_under_a_name(page, db):
    def taught(good, bad):
        bindings = {"taught_b1": {"good": [1, *good], "bad": bad}}
        return shows(page, db, "like(:taught_b1)", bindings=bindings)

    visit(page, q="like(b1)")
    liked = shows(page, db, "like(b1)")[3]
    good = liked.matches[0]["blob_id"]
    press(page, f"Mark {liked.key} good")
    image = db.image(taught([good], [])[5].image_id)
    click(page.locator("#ranking .photo").nth(5), *deepest(image.labels, 1))
    press(page, "Less like this")
    taught([good], [bad := image.blobs[0].id])
    page.go_back()
    taught([good], [])
    press(page, f"Mark {liked.key} good")
    shows(page, db, "like(b1)")
    page.go_back()
    click(
        page.locator("#ranking .photo").nth(taught([good], [])[5].rank - 1),
        *deepest(image.labels, 1),
    )
    press(page, "Less like this")
    taught([good], [bad])
    page.reload()
    before = taught([good], [bad])
    expect(page.get_by_label(f"Mark {liked.key} good")).to_have_attribute("aria-pressed", "true")

    page.get_by_label("Name for what was taught").fill("My thing")
    page.keyboard.press("Enter")
    assert [x[:2] for x in shows(page, db, "like(:my_thing)")] == [x[:2] for x in before]
    page.fill("#text", "")
    press(page.locator("#suggestions"), ":my_thing")
    shows(page, db, ":my_thing")


def test_a_bad_mark_on_a_sketch_keeps_the_sketch_and_teaches_a_term_beside_it(page, db):
    visit(page, q="sketch(color='red')")
    best, second, *_ = shows(page, db, "sketch(color='red')")
    press(page, f"Mark {second.key} bad")
    good, bad = (x.matches[0]["blob_id"] for x in (best, second))
    bindings = {f"taught_b{good}": {"good": [good], "bad": [bad]}}
    shows(page, db, f"sketch(color='red') AND like(:taught_b{good})", bindings=bindings)


def test_one_more_mark_on_a_saved_name_shows_what_save_then_stores(page, db):
    db.teach("pet", good=[1, 6, 9], bad=[12])
    visit(page, q=":pet")
    wrong = shows(page, db, ":pet")[4]
    db.teach("expected", good=[1, 6, 9], bad=[12, blob_of(wrong)])
    press(page, f"Mark {wrong.key} bad")
    preview = shows(page, db, ":taught_pet", bindings={"taught_pet": {"base": "expected"}})

    name = page.get_by_label("Name for what was taught")
    expect(name).to_have_value("pet")
    for typed, message in (("4x4", "Begin with a letter"), ("expected", "is taken")):
        name.fill(typed)
        name.press("Enter")
        expect(page.locator("#toast")).to_contain_text(message)
        expect(name).to_have_value(typed)
    name.fill("other")
    for pressed in ("true", "false"):
        (mark := page.get_by_label(f"Mark {preview[5].key} good")).click()
        expect(mark).to_have_attribute("aria-pressed", pressed)
    expect(name).to_have_value("other")
    name.press("Enter")
    assert [x[:3] for x in shows(page, db, ":other")] == [x[:3] for x in preview]


def test_a_term_that_a_mark_added_goes_with_its_last_mark(page, db):
    visit(page, collection="farm", q=(text := "label('cow')"))
    first, second, *_ = shows(page, db, text, collection="farm")
    taught = f"taught_b{blob_of(first)}"
    for result, good in ((first, [first]), (second, [first, second]), (first, [second])):
        press(page, f"Mark {result.key} good")
        bindings = {taught: {"good": [*map(blob_of, good)]}}
        shows(page, db, f"{text} AND like(:{taught})", collection="farm", bindings=bindings)
    press(page, f"Mark {second.key} good")
    shows(page, db, text, collection="farm")
    press(page, f"Mark {second.key} bad")
    expect(page.locator(".term")).to_have_count(2)
    expect(page.get_by_label(f"Mark {second.key} bad")).to_have_attribute("aria-pressed", "true")
    press(page, f"Mark {second.key} bad")
    shows(page, db, text, collection="farm")


def test_a_mark_made_while_the_next_search_loads_teaches_nothing(page, db):
    visit(page, q="like(b1)")
    shows(page, db, "like(b1)")
    held = []
    page.route("**/api/query", lambda route: held.append(route), times=1)
    with page.expect_request("**/api/query"):
        page.fill("#text", "like(b6)")
    page.locator("#ranking .good").nth(2).click()
    expect(page.locator("#toast")).to_contain_text("a result of the previous search")
    held[0].continue_()
    shows(page, db, "like(b6)")


@pytest.mark.parametrize(("text", "term"), [("b1 AND b6", 1), ("same(b1 AND b6)", 0)])
def test_a_bad_mark_blames_the_weakest_example_and_keeps_the_focus(page, db, text, term):
    visit(page, q=text)
    for result in shows(page, db, text):
        scores = {x["example"]: x["example_score"] for x in db.explain(text, result.image_id)}
        if scores["b6"] < scores["b1"] and result.image_id > 2:
            break
    else:
        pytest.fail("the second term is never the weaker")
    page.keyboard.press("Tab")
    page.get_by_label(f"Mark {result.key} bad").press("Enter")
    bindings = {"taught_b6": {"good": [6], "bad": [blob_of(result, term)]}}
    shows(page, db, text.replace("b6", ":taught_b6"), bindings=bindings)
    expect(page.locator("#ranking .bad:focus")).to_have_count(1)


def test_more_words_keep_the_marks_and_other_words_say_that_they_drop_them(page, db, things):
    visit(page, collection=things)
    page.fill("#words", "dog")
    page.press("#words", "Enter")
    best = shows(page, db, db.interpret("dog", collection=things), collection=things)[0]
    press(page, f"Mark {best.key} bad")
    expect(page.locator(".lesson")).to_contain_text("0 good, 1 bad")
    page.fill("#words", "dog and ball")
    page.press("#words", "Enter")
    text = db.interpret("dog and ball", collection=things).replace("'dog'", ":taught_dog")
    marks = {"taught_dog": {"words": "dog", "bad": [blob_of(best, 1)]}}
    shows(page, db, text, collection=things, bindings=marks)

    page.fill("#words", "cat")
    page.press("#words", "Enter")
    expect(page.locator("#toast")).to_contain_text("Left out your marks on “dog”")
    shows(page, db, db.interpret("cat", collection=things), collection=things)
    page.go_back()
    shows(page, db, text, collection=things, bindings=marks)
    expect(page.locator("#words")).to_have_value("dog and ball")


def test_every_name_can_be_listed_used_renamed_and_deleted(page, db, sql):
    for number in range(1, 14):
        db.save_example(f"n{number:02}", number)
    visit(page)
    press(page, "All 13")
    press(page, "Use :n13")
    shows(page, db, ":n13")
    press(page, "All 13")
    name = page.get_by_label("Name of :n13")
    name.fill("n01")
    name.press("Enter")
    expect(page.locator("#toast")).to_contain_text(":n01 is taken")
    name.fill("Last one")
    name.press("Enter")
    expect(page.locator("#toast")).to_have_text("Renamed to :last_one")
    shows(page, db, ":last_one")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete :last_one")
    expect(page.locator("#names li")).to_have_count(12)
    expect(page.locator("#fault")).to_contain_text("Nothing is saved as :last_one")
    assert sql("SELECT count(*), max(name) FROM blobsql.examples") == [(12, "n12")]


def test_judges_take_turns_and_each_save_replaces_its_round(page, db):
    def judge(name):
        page.get_by_label("Your name").fill(name)
        page.get_by_label("Your name").press("Enter")

    def save(offer):
        press(page, offer)
        expect(page.locator("#round button")).to_have_text("Saved")

    visit(page, view="judge", q="like(b1)")
    best = [x.image_id for x in db.query("like(b1)", 15, exclude=[1])]
    boxes, ids = page.locator("#candidates input"), "boxes => boxes.map(x => +x.value)"
    checked = page.locator("#candidates :checked")
    expect(boxes).to_have_count(15)
    dealt = boxes.evaluate_all(ids)
    assert dealt != best and sorted(dealt) == sorted(best)
    boxes.nth(0).check()
    page.get_by_label("Looks").check()
    expect(checked).to_have_count(0)
    boxes.nth(1).check()
    boxes.nth(2).check()
    judge(MARKUP)
    page.reload()
    expect(checked).to_have_count(2)
    assert boxes.evaluate_all(ids) == dealt and db.judgements() == []

    # The round is stored, but the answer is lost.
    page.route("**/api/judgements", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "Save 2 ticks")
    expect(page.locator("#toast")).to_contain_text("Can't reach the server")
    save("Save 2 ticks")
    expect(page.locator("#rounds td")).to_have_text(["like(b1)", "looks", MARKUP, "2 of 15", "13%"])
    judge("bob")
    expect(checked).to_have_count(0)
    save("Save that none match")
    judge(MARKUP)
    with page.expect_response("**/api/judgements?*"):
        page.fill("#text", "b1")
    boxes.nth(3).check()
    save("Save 3 ticks")
    page.get_by_label("Meaning", exact=True).check()
    save("Save 1 tick")
    assert [(x.query, x.criterion, x.judge, x.shown, set(x.ticked)) for x in db.judgements()] == [
        ("like(b1)", "looks", "bob", best, set()),
        ("like(b1)", "looks", MARKUP, best, set(dealt[1:4])),
        ("like(b1)", "meaning", MARKUP, best, {dealt[0]}),
    ]


def test_judging_leaves_out_the_photos_of_names_and_boxes_and_tells_filters_apart(page, db):
    db.save_example("kept", db.image(3).blobs[0].id)
    visit(page, q=":kept", photo=2)
    drag(page.locator("#inspector .photo"), (0.05, 0.05), (0.95, 0.95))
    press(page, "Or with this")
    expect(page.locator("#text")).to_have_value(re.compile(":kept OR .*box_"))
    expect(page.locator('#ranking :is([data-image="2"], [data-image="3"])')).to_have_count(2)
    press(page.get_by_role("navigation"), "Judge")
    for rounds, only in enumerate(("p", "p1"), 1):
        sent = f'"only":"{only}"'
        with page.expect_request(lambda x, sent=sent: sent in (x.post_data or "")):
            page.fill("#only", only)
        press(page, "Save that none match")
        expect(page.locator("#rounds tr")).to_have_count(1 + rounds)
    first, second = db.judgements()
    assert first.query == second.query and second.variant.startswith("only p1, marks ")
    assert len(first.shown) == 15 and not {2, 3} & set(first.shown)
