"""Teaching: what is learned from marks, and how names keep, share and hide it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest
from scipy.optimize import minimize

import accounts
import blobsql
import paintings
import waiting
from blobsql import Region, Source, UsageError
from blobsql.model.example import Example
from blobsql.vision import features, learning, recipes

RED, GREEN, BLUE, GREY = (200, 30, 30), (40, 150, 50), (50, 90, 220), (128, 128, 128)


def things(target, vectors):
    """Store an image with one blob for each embedding, and return the blobs' ids."""
    sources = [
        Source(paintings.paint(n), f"p{n}", regions=[Region((0, 0, 1, 1), embedding=vector)])
        for n, vector in enumerate(vectors)
    ]
    with ThreadPoolExecutor(1) as executor:
        options = {"dimensions": len(vectors[0])}
        report = target.ingest(sources, recipe="own", options=options, executor=executor)
    return [target.image(x).blobs[0].id for x in report.ids]


@pytest.fixture
def herd(db):
    """Twenty cows, then twenty sheep. Which one it is shows far less than its field does."""
    random = np.random.default_rng(0)
    kinds = np.repeat([0.35, -0.35], 20)
    fields = random.uniform(-1.2, 1.2, 40)
    return things(db, np.column_stack([np.ones(40), kinds, fields, random.normal(0, 0.1, (40, 5))]))


def found(results):
    return [row.matches[0]["blob_id"] for row in results]


def scores(results):
    return {row.image_id: row.score for row in results}


def test_marks_tell_look_alikes_apart(db, herd):
    cows, sheep = herd[:20], herd[20:]
    assert len(set(found(db.query(f"b{cows[0]}"))) & set(sheep)) >= 5
    db.teach("cow", good=cows[:8], bad=sheep[:8])
    assert set(found(db.query(":cow"))) == set(cows)
    assert set(found(db.query(":cow", None, min_score=0.5))) == set(cows)
    compiled = dict(db.connection.execute(db.compile(":cow")).fetchall())
    assert compiled == pytest.approx(scores(db.query(":cow", None)), abs=1e-6)


def test_marks_on_loose_boxes_do_not_weaken_a_phrase():
    recipe, space = recipes.find("objects"), features.find("objects").space
    knife, spatula, *others = np.eye(256)

    def example(vector):
        return Example("blob", {"objects": space.encode(vector)})

    def score(learned, vector):
        cosine = space.decode(learned.descriptors["objects"]) @ space.decode(space.encode(vector))
        return learned.curve.scores(np.array(2 - 2 * cosine))

    # Most knives among the marks are called bad, for their boxes alone.
    knives = [example(0.8 * knife + x) for x in others[:15]]
    spatulas = [example(0.8 * knife + 0.8 * spatula + 0.6 * x) for x in others[15:20]]
    before = learning.learn(recipe, [], [], example(knife), lambda: None)
    after = learning.learn(recipe, knives[:3], knives[3:] + spatulas, example(knife), lambda: None)
    unmarked = 0.55 * knife + others[30]
    assert score(after, unmarked) == pytest.approx(score(before, unmarked), abs=0.02)
    assert score(after, unmarked) > 0.5
    mistaken = 0.55 * knife + 0.8 * spatula + 0.6 * others[31]
    assert score(before, mistaken) > 0.5 > score(after, mistaken)


def test_every_interface_learns_the_same(db, sql, cli, herd):
    good, bad = herd[:4], herd[20:24]
    assert sql("SELECT blobsql.teach('Cow', good => %s, bad => %s)", good, bad) == [(":cow",)]
    taught = scores(db.query(":cow", None))
    unstored = [db.blob(x).to_dict() | {"id": None} for x in good]
    db.teach("again", unstored, [db.blob(x) for x in bad])
    assert scores(db.query(":again", None)) == pytest.approx(taught)
    bound = db.query(":q", None, bindings={"q": {"good": [*map(db.blob, good)], "bad": bad}})
    assert scores(bound) == pytest.approx(taught)
    assert sql("SELECT name FROM blobsql.examples ORDER BY 1") == [("again",), ("cow",)]
    marks = [f"--good=b{x}" for x in good] + [f"--bad={x}" for x in bad]
    assert cli("teach", "typed", *marks).stdout == "Taught :typed.\n"
    assert scores(db.query(":typed", None)) == pytest.approx(taught)


def test_calls_add_up_and_a_later_mark_replaces_an_earlier(db, herd):
    db.teach("whole", herd[:3], herd[20:22])
    db.save_example("parts", herd[0])
    db.teach("parts", [herd[1], herd[20]], [herd[2]])
    db.remove(db.query(f"b{herd[1]}")[0].image_id)  # the mark outlives its image
    db.teach("parts", [db.blob(herd[2]).to_dict()], herd[20:22])
    assert scores(db.query(":parts", None)) == pytest.approx(scores(db.query(":whole", None)))
    db.save_example("parts", herd[30])  # which starts afresh
    assert scores(db.query(":parts")) == scores(db.query(f"b{herd[30]}"))


def test_marks_on_a_base_rank_as_they_will_once_they_are_saved(db, herd):
    db.teach("cow", herd[:3], herd[20:22])
    db.teach("whole", herd[:2], [*herd[20:23], herd[2]])
    more = {"bad": [herd[22], herd[2]], "base": "cow"}
    preview = scores(db.query(":q", None, bindings={"q": more}))
    assert preview == pytest.approx(scores(db.query(":whole", None)))
    db.teach("other", herd[30])
    for name in ("other", "cow"):
        db.teach(name, **more)
        assert scores(db.query(f":{name}", None)) == preview
    with pytest.raises(UsageError, match="unbound name :nope"):
        db.teach("cow", base="nope")


def test_a_renamed_name_keeps_its_marks_and_takes_no_others_place(db, sql, herd):
    db.teach("cow", herd[:3], herd[20:22])
    db.save_example("sheep", herd[20])
    before = scores(db.query(":cow", None))
    for new_name, message in (("Sheep", ":sheep is taken"), ("4x4", "Begin with a letter")):
        with pytest.raises(UsageError, match=message):
            db.rename_example("cow", new_name)
    db.rename_example(":Cow", "Cattle")
    db.teach("cattle", herd[0])
    assert scores(db.query(":cattle", None)) == pytest.approx(before)
    assert sql("SELECT name FROM blobsql.examples ORDER BY 1") == [("cattle",), ("sheep",)]


def test_learning_keeps_asking_whether_to_stop(db, herd, monkeypatch):
    checks = []
    monkeypatch.setattr(db.session, "has_extension", False)
    monkeypatch.setattr(db.session, "check_cancel", lambda: checks.append(True))
    db.teach("cow", herd[:20], herd[20:])
    assert len(checks) > 3  # one for each step


def test_the_regression_finds_its_optimum():
    random = np.random.default_rng(1)
    marks, prior, good = random.normal(size=(30, 4)), random.normal(0, 8, 30), np.arange(30) < 9

    def loss(turn):
        odds = prior + marks @ turn
        return (np.logaddexp(0, odds) - good * odds).sum() + turn @ turn / 72

    pulls = learning.kernel_logistic_regression(36 * marks @ marks.T, prior, good)
    assert 36 * pulls @ marks == pytest.approx(minimize(loss, np.zeros(4)).x, abs=1e-3)


def flag(top, bottom, seed=0):
    noise = np.random.default_rng(seed).normal(0, 4, (40, 40, 3))
    picture = (np.repeat([[top], [bottom]], 20, axis=0) + noise).clip(0, 255).astype(np.uint8)
    return Source(picture, labels=np.repeat([[1] * 40, [2] * 40], 20, axis=0))


def test_colour_recipes_learn_which_feature_matters(db, sql):
    """What the good blobs share is their background."""
    pairs = [(RED, GREEN), (BLUE, GREEN), (GREY, GREEN), (RED, BLUE), (BLUE, RED), (GREY, RED)]
    pairs += [((230, 200, 40), GREEN), (RED, GREY)]
    ids = db.ingest([flag(*pair, seed) for seed, pair in enumerate(pairs)]).ids
    tops = [min(db.image(x).blobs, key=lambda blob: blob.y).id for x in ids]
    assert [row.image_id for row in db.query(f"b{tops[0]}", among=ids[6:])] == ids[:5:-1]
    db.teach("on_green", tops[:3], tops[3:6])
    assert [row.image_id for row in db.query(":on_green", among=ids[6:])] == ids[6:]
    ((weights,),) = sql("SELECT learned -> 'weights' FROM blobsql.examples")
    assert weights["background"] > weights["color"]

    db.teach("plain", tops[:1])
    assert scores(db.query(":plain")) == pytest.approx(scores(db.query(f"b{tops[0]}")), abs=1e-4)
    db.teach("scene", [blobsql.image(x) for x in ids[:2]], [blobsql.image(ids[3])])
    assert {row.image_id for row in db.query(":scene", 2)} == set(ids[:2])


def test_a_colours_name_means_that_colour(db):
    """A blob of many colours lies nearer to any spread of greens than one plain green does."""
    motley = flag(RED, RED)
    motley.data[:] = np.random.default_rng(0).choice(
        [RED, GREY, BLUE, GREEN, (90, 70, 40)], (40, 40)
    )
    green, _ = db.ingest([flag((0, 255, 0), (0, 255, 0)), motley]).ids
    for text in ("sketch(color='green')", "like(sketch(color='green'), color=2)"):
        first, second = db.query(text)
        assert (first.image_id, first.score) == (green, pytest.approx(1)) and second.score < 0.5
    assert db.query("sketch(color='#00ff00')")[0].image_id == green


def test_wrong_lessons_get_clear_errors_and_change_nothing(db, sql, herd):
    whole, damaged = blobsql.image(1), db.blob(herd[0]).to_dict() | {"descriptors": {}}
    for arguments, message in [
        (("a b", herd), "can't name an example"),
        (("a",), "nothing to learn from"),
        (("a", [], herd), "nothing to learn from"),
        (("a", [10**6]), "unknown blob b1000000"),
        (("a", [herd[0], whole]), "all blobs, or all whole images"),
        (("a", [damaged]), "malformed"),
        (("a", herd, [], "a cow"), "can't search by words"),
    ]:
        with pytest.raises(UsageError, match=message):
            db.teach(*arguments)
    assert not sql("SELECT true FROM blobsql.examples")


def test_two_first_lessons_at_once_both_count(url, db, sql, herd):
    with psycopg.connect(url) as connection, ThreadPoolExecutor(1) as pool:
        blobsql.connect(connection).teach("cow", herd[:2])
        with blobsql.connect(url) as other:
            second = pool.submit(other.teach, "cow", herd[2:5])
            waiting.until(lambda: sql("SELECT true FROM pg_locks WHERE NOT granted"), 20)
            connection.commit()
            second.result()
    assert sql("SELECT jsonb_array_length(marks) FROM blobsql.examples") == [(5,)]


def test_tenants_use_shared_names_and_change_none(url, db, sql):
    paintings.ingest(db, range(3), collection="app")
    db.teach("secret", [1], [2])
    db.teach("logo", [1], [2])
    db.share_example("logo")
    with accounts.login(url, "IN ROLE blobsql_writer") as address, blobsql.connect(address) as own:
        sql(
            "ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;"
            "CREATE POLICY own ON blobsql.image USING (collection = current_user)"
        )
        shop = own.collection(accounts.name_of(address))
        paintings.ingest(shop, range(3))
        expected = [row.score for row in db.query(":logo", collection="app")]
        assert [row.score for row in shop.query(":logo")] == expected
        with pytest.raises(UsageError, match="unbound name :secret"):
            shop.query(":secret")
        with pytest.raises(UsageError, match="no example is saved"):
            shop.forget_example("logo")

        mine = shop.image("p2").blobs[0].id
        shop.teach("logo", [mine])  # its own meaning comes first
        assert found(shop.query(":logo", 1)) == [mine]
        shop.teach("ours", [mine])
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            shop.share_example("ours")

        sql("CREATE POLICY stock ON blobsql.image FOR SELECT USING (collection = 'app')")
        assert own.query(":secret")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            own.forget_example("secret")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            own.teach("secret", [3])


def test_a_name_is_hidden_with_any_image_that_taught_it(url, db, sql):
    paintings.ingest(db, [0], {"public": True})
    paintings.ingest(db, [1])
    seen, hidden = (db.image(x).blobs[0].id for x in (1, 2))
    db.teach("open", [seen])
    db.teach("mixed", [seen], [hidden])
    with accounts.login(url, "IN ROLE blobsql_writer") as address, psycopg.connect(address) as own:
        sql(
            "ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY;"
            "CREATE POLICY public ON blobsql.image USING (meta ? 'public')"
        )
        assert own.execute("SELECT name FROM blobsql.examples").fetchall() == [("open",)]
        own.commit()

        # It may now write in the collection, but still only read the image behind that name.
        sql(
            "DROP POLICY public ON blobsql.image;"
            "CREATE POLICY reading ON blobsql.image FOR SELECT USING (true);"
            "CREATE POLICY writing ON blobsql.image USING (NOT meta ? 'public')"
        )
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            own.execute("DELETE FROM blobsql.examples WHERE name = 'open'")


def test_one_mark_needs_no_list(db, herd):
    db.teach("listed", good=[herd[11]], bad=[herd[30]])
    db.teach("alone", good=str(herd[11]), bad=herd[30])
    assert scores(db.query(":alone")) == scores(db.query(":listed"))
