"""The JSON API gives what the Python client gives, and refuses what it should."""

import io
import re
import socket
import stat
import time
import webbrowser
from pathlib import Path
from queue import Queue

import numpy as np
import psycopg
import pytest
import uvicorn
from fastapi.testclient import TestClient
from PIL import Image

import blobsql
import listings
import paintings
from blobsql.server import embedded
from blobsql.web import app, pool, search_routes, snippets

QUERY = "like(b1, texture=2) AND NOT (like(b5) OR left_of(b3, b4)) WEIGHT 0.5"
OWN = "http://127.0.0.1:8765"
TOKEN = "s3cret"
SECRET = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def url(new_database):
    with new_database() as url:
        with blobsql.connect(url) as db:
            db.init()
            paintings.ingest(db, range(8), meta={"note": "<b>"})
            paintings.ingest(db.collection("shop"), [8], recipe="obir")
        yield url


@pytest.fixture(scope="module")
def web(url):
    with TestClient(app.create(url, TOKEN), base_url=OWN, headers=SECRET) as client:
        yield client


def post(web, route, **body):
    response = web.post(f"/api/{route}", json=body)
    assert response.is_success, response.text
    return response.json()


def test_collections_say_what_a_query_can_weigh_and_sketch(web):
    default, shop = web.get("/api/collections").json()
    assert (default["name"], default["images"], shop["recipe"]) == ("default", 8, "obir")
    assert [x for x in default["weights"].items() if x[1]] == [("color", 1), ("texture", 0.5)]
    assert (default["attributes"]["color"], shop["attributes"]["color"]) == ("names", "categories")


def test_images_are_paged_by_id(web):
    def page(after):
        listed = web.get(
            "/api/images", params={"collection": "default", "after": after, "limit": 5}
        )
        return [image["id"] for image in listed.json()]

    assert [page(0), page(5), page(8)] == [[1, 2, 3, 4, 5], [6, 7, 8], []]


def test_pictures_masks_and_blobs_agree_with_what_is_stored(web, db):
    found, other = web.get("/api/pictures?id=3&id=99999999999999999999&id=1").json()
    stored, runs = db.image(3), found["labels"]
    lengths = np.diff([*runs["starts"], runs["rows"] * runs["columns"]])
    assert (np.repeat(runs["values"], lengths).reshape(runs["rows"], -1) == stored.labels).all()
    assert (found["id"], other["id"], found["meta"]) == (3, 1, stored.meta)

    blob = found["blobs"][1]["id"]
    mask = Image.open(io.BytesIO(web.get(f"/api/blobs/{blob}/mask.png").content))
    assert ((np.asarray(mask) > 0) == (stored.labels == 2)).all()
    assert web.get(f"/api/blobs/{blob}").json() == {
        "image_id": 3,
        "blob": stored.blobs[1].to_dict(),
    }
    assert web.get("/api/images/3/thumbnail.jpg").content == stored.thumbnail


@pytest.mark.parametrize(
    "text",
    [
        QUERY,
        "NOT like(i3) WEIGHT 0 OR like(center(i2), center=true, min_area=0.25)",
        "(like(:a) AND like(center(:b))) WEIGHT 0.3 AND NOT near(b1, like(b2, color=0))",
        "above(sketch(color='it''s', x=0.5), b9)",
        "('red car' AND NOT b2) OR like('it''s', max_area=0.5) OR :b12",
        "count(same('car' AND NOT label('b1'))) >= 2 AND NOT count(b1 OR b2) = 0 WEIGHT 0.5",
        "above('person', near(label('horse'), 'fence' OR NOT 'wall'))",
    ],
)
def test_text_goes_to_a_tree_and_back(web, text):
    tree = post(web, "parse", query=text)["tree"]
    assert post(web, "parse", query=tree) == {"text": text, "tree": tree}


def test_not_and_weight_are_fields_of_a_node(web):
    first, second = post(web, "parse", query="NOT NOT like(b1) or not like(:Q) weight .5")["tree"][
        "operands"
    ]
    assert (first["example"], first["negated"], first["span"]) == ({"blob": 1}, False, [13, 15])
    assert (second["example"]["name"], second["negated"], second["weight"]) == ("q", True, 0.5)


def test_a_search_and_its_reasons_are_the_clients(web, db):
    options = {"k": 3, "skip": 1, "exclude": [2], "among": [1, 2, 3, 4, 5, 6]}
    answer = post(web, "query", query=QUERY, **options)
    assert answer["results"] == db.query(QUERY, **options).to_dicts()
    assert post(web, "explain", query=answer["tree"], image_id=4) == db.explain(QUERY, 4)


def test_an_upload_becomes_bindings_and_is_not_stored(web, db):
    picture, box = paintings.png(20), [0.1, 0.2, 0.6, 0.9]
    found, expected = web.post("/api/segment", content=picture).json(), db.segment(picture)
    name = found["name"]
    answer = post(
        web, "query", query=f"like(:{name}_2) OR like(:{name})", bindings=found["bindings"]
    )
    direct = db.query("like(:a) OR like(:b)", bindings={"a": expected.blobs[1], "b": expected})
    assert [(x["image_id"], x["score"]) for x in answer["results"]] == [
        (x.image_id, x.score) for x in direct
    ]
    region = web.post("/api/region", params={"box": box}, content=picture).json()
    assert region["blob"] == expected.region(box=box).to_dict()
    assert len(db.images()) == 9


def test_min_score_without_k_gives_all_and_a_cursor_goes_on(web, db, monkeypatch):
    paintings.ingest(db.collection("many"), range(20, 43), meta={"n": 1})
    request = {"query": "like(b1)", "collection": "many"}
    every, first = (post(web, "query", **request, **x)["results"] for x in ({"min_score": 0}, {}))
    assert (len(every), len(first), every[0]["meta"], every[0]["key"][0]) == (23, 20, {"n": 1}, "p")
    assert first + post(web, "query", **request, after=first[-1]["cursor"])["results"] == every
    last = {"image_id": every[-1]["image_id"]}
    assert post(web, "rank", **request, **last) == every[-1]
    assert post(web, "rank", **request, **last, among=[])["rank"] is None
    monkeypatch.setattr(search_routes, "MOST_RESULTS", 22)
    assert post(web, "rank", **request, **last) == every[-1] | {"rank": None, "cursor": None}
    db.collection("many").drop()


def test_images_are_found_by_any_of_their_names_and_their_metadata(web, db, tmp_path):
    folder = paintings.write(tmp_path / "Summer trip", [50, 51])
    (tmp_path / "copy_100%.png").write_bytes(paintings.png(51))
    found = db.collection("found")
    found.ingest(tmp_path, jobs=1)
    a, b = (found.image_id(str(folder / x)) for x in ("50.png", "51.png"))
    found.attach({a: {"tags": ["Café", "zoo"], "year": 2024}, b: {"Note": {"by": "zoo keeper"}}})
    for text, expected in {
        "": {a, b},
        '"SUMMER TRIP/50"': {a},
        "“trip summer”": set(),
        "summer copy_100%": {b},
        "cafe\u0301": {a},
        "zoo": {a, b},
        "tags=zoo year=2024": {a},
        'note="zoo keeper"': {b},
        "note=zoo": set(),
        "tags": set(),
        "5_.png": set(),
        f"i{b}": {b},
        "i1": set(),
    }.items():
        response = web.get("/api/find", params={"collection": "found", "text": text})
        assert response.json() == sorted(expected), text
    found.drop()


def test_only_a_file_that_is_still_the_stored_source_is_served(web, db, sql, tmp_path):
    (file := tmp_path / "page.html").write_bytes(paintings.png(52))
    (other := tmp_path / "other.png").write_bytes(paintings.png(52)[::-1])
    (image,) = db.ingest(file, collection="served", jobs=1).ids
    response = web.get(f"/api/images/{image}/original")
    assert (response.content, response.headers["content-type"]) == (file.read_bytes(), "image/png")
    region = {"params": {"box": [0, 0, 0.5, 0.5], "image_id": image}}
    assert web.post("/api/region", **region).json()["blob"] == (
        db.segment(file).region(box=[0, 0, 0.5, 0.5]).to_dict()
    )
    for change, message in ((lambda: other.replace(file), "has changed"), (file.unlink, "no such")):
        change()
        response = web.get(f"/api/images/{image}/original")
        assert response.status_code == 404 and message in response.text
        assert web.post("/api/region", **region).is_success  # from the thumbnail
    assert web.get("/api/images/1/original").status_code == 404
    db.collection("served").drop()


def test_a_followed_tables_originals_are_read_from_its_rows_or_under_a_root(new_database, tmp_path):
    (file := tmp_path / "photo.png").write_bytes(paintings.png(53))
    with new_database() as url, blobsql.connect(url) as db:
        db.init()
        sql = db.connection.execute
        sql(f"{listings.TABLE}; CREATE TABLE files (id integer PRIMARY KEY, photo text)")
        listings.insert(db.connection, [1])
        sql("INSERT INTO files VALUES (1, %s)", [str(file)])
        for table in ("listings", "files"):
            sql("SELECT blobsql.follow(%s, 'id', 'photo', NULL, %s)", [table, listings.RECIPE])
        db.work(jobs=0, roots=[tmp_path])
        in_row, in_file = (
            f"/api/images/{db.images(collection=x)[0].id}/original" for x in ("listings", "files")
        )
        with TestClient(app.create(url, TOKEN), base_url=OWN, headers=SECRET) as web:
            assert web.get(in_row).content == listings.photo(1)
            assert (web.get(in_file).status_code, "--root" in web.get(in_file).text) == (404, True)
        with TestClient(app.create(url, TOKEN, [tmp_path]), base_url=OWN, headers=SECRET) as web:
            assert web.get(in_file).content == file.read_bytes()


def test_copied_python_names_the_database_but_not_its_password():
    code = snippets.python("b1", {}, "postgresql://ann:hunter2@db.example/shop?sslpassword=hunter2")
    assert "host=db.example" in code and "hunter2" not in code
    assert "connect()" in snippets.python("b1", {}, None)


def test_copied_code_runs(web, db, sql):
    text = "like(:q) AND like(sketch(color='blue')) -- it's \\ fine"
    request = {"query": text, "collection": "default", "bindings": {"q": db.blob(2).to_dict()}}
    request["keys"] = ["it's, {odd}", *(f"p{n}" for n in range(8))]
    code = {
        x: post(web, "code", language=x, **request)["code"] for x in ("sql", "python", "compiled")
    }
    expected = db.query(**request)

    assert [row[1] for row in sql(code["sql"])] == [x.image_id for x in expected]
    assert dict(sql(code["compiled"])) == pytest.approx({x.image_id: x.score for x in expected})
    exec(code["python"], names := {})
    assert names["results"] == expected


def test_judgements_are_stored(web):
    judged = {
        "query": "like(b1)",
        "criterion": "looks",
        "judge": "",
        "shown": [2, 1],
        "ticked": [1],
    }
    assert web.post("/api/judgements", json=judged).status_code == 204
    assert web.get("/api/judgements").json() == [
        judged | {"collection": "default", "examples": [1], "variant": ""}
    ]
    assert web.get("/api/judgements?collection=shop").json() == []


def test_a_wrong_query_is_located(web):
    response = web.post("/api/query", json={"query": "like(b1, colr=1)"})
    assert (response.status_code, response.json()["error"]["span"]) == (400, [9, 13])


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("query", '{"query": "SELECT 1"}', "is a phrase"),
        ("query", '{"query": "like(b1)", "where": "true"}', "where: Extra inputs"),
        ("query", '{"query": "like(b1)", "k": 10001}', "less than or equal to 10000"),
        ("query", '{"query": "like(b1)", "collection": "\\u0000"}', "can't name a collection"),
        ("query", '{"query": "like(:q)", "bindings": {"q": "/etc/hostname"}}', "malformed binding"),
        ("query", '{"query": {"kind": "like", "example": {"blob": 1}, "weight": 0.5}}', "WEIGHT"),
        ("query", '{"query": "like(\\ud800)"}', "unexpected"),
        ("query", "{", "JSON"),
        ("explain", '{"query": "like(b1)", "image_id": 9}', "unknown image"),
        ("segment", "not a picture", "format"),
        ("region?box=0&box=2", paintings.png(1), "box"),
        ("images/99999999999999999999/original", None, "unknown image"),
        ("rank", '{"query": "like(b1)", "image_id": 9}', "not one that this query searches"),
        ("find?text=%00", None, "can't look for"),
        ("find?text=a&collection=nope", None, "unknown collection"),
        ("teach", '{"name": "x", "bad": [1]}', "nothing to learn"),
        ("rename", '{"name": "x", "new_name": "y"}', "no example is saved"),
        ("forget", '{"name": "x"}', "no example is saved"),
        ("labels", '{"labels": {"999": "cow"}}', "unknown blob"),
        ("facets", "{}", "has no vocabulary"),
        ("images/999/tags", None, "unknown image"),
        ("candidates", '{"query": "b1", "only": "\\u0000"}', "can't describe a filter"),
        ("candidates", '{"query": ":q", "bindings": {"q": {"base": 1}}}', "must be a saved name"),
        ("blobs/999", None, "unknown blob"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_a_message(web, route, body, message):
    method, headers = "POST" if body else "GET", {"Content-Type": "application/json"}
    response = web.request(method, f"/api/{route}", content=body, headers=headers)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]


def test_an_upload_past_the_limit_is_refused_with_or_without_its_length(web):
    body = bytes(app.LARGEST_BODY + 1)
    assert web.post("/api/segment", content=body).status_code == 413
    assert web.post("/api/segment", content=iter([body])).status_code == 413


def test_other_sites_are_refused(web):
    def status(path="/api/collections", **headers):
        return web.get(
            path, headers={x.replace("_", "-"): y for x, y in headers.items()}
        ).status_code

    assert status(origin=OWN, sec_fetch_site="same-origin") == 200
    assert status(origin="http://127.0.0.1:9000") == status(origin="null") == 403
    assert status(sec_fetch_site="cross-site") == status(sec_fetch_site="same-site") == 403
    assert status(host="rebound.example:8765") == status("/", host="rebound.example") == 400
    assert status("/", sec_fetch_site="cross-site") == 200  # a shared link
    assert "frame-ancestors 'none'" in web.get("/").headers["content-security-policy"]


def test_no_route_answers_without_the_secret(web):
    paths = web.get("/api/openapi.json").json()["paths"] | {"/api/openapi.json": ["get"]}
    assert all(path.startswith("/api/") for path in paths)
    for path, methods in paths.items():
        for given in ("", "Bearer", "Bearer s3cre", f"Basic {TOKEN}", b"Bearer \xe9"):
            for method in methods:
                address = re.sub("{.*}", "1", path)
                response = web.request(method, address, headers={"Authorization": given})
                assert (response.status_code, "set-cookie" in response.headers) == (401, False)


def test_only_the_pages_own_files_are_served(web):
    assert web.get("/main.js").headers["content-type"].startswith("text/javascript")
    for path in ("/app.py", "/..%2Fapp.py", "/%2E%2E/app.py", "/static/main.js", "/docs"):
        assert web.get(path).status_code == 404


def test_the_api_describes_itself(web):
    assert {"/api/query", "/api/segment"} <= set(web.get("/api/openapi.json").json()["paths"])


def test_a_lost_connection_is_replaced(web, url):
    with psycopg.connect(url) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    assert web.get("/api/collections").status_code == 200


def test_after_an_outage_the_next_request_starts_the_embedded_server(url, monkeypatch):
    tries = []

    def started():
        tries.append(up)
        if not up:
            raise blobsql.errors.SetupError("it won't start")
        return url

    up = False
    monkeypatch.setattr(embedded, "url", started)
    monkeypatch.setattr(pool, "TIMEOUT_SECONDS", 0.2)
    with TestClient(app.create(None, TOKEN), base_url=OWN, headers=SECRET) as web:
        databases = web.app_state["databases"]
        assert web.get("/api/collections").status_code == 503
        for _ in range(200):  # until it has given up, and so has no long wait ahead of it
            time.sleep(0.05 * databases.get_stats()["pool_size"])
        assert databases.get_stats()["pool_size"] == 0
        up, databases.timeout = True, 30
        assert web.get("/api/collections").status_code == 200
    assert tries.count(True) == 1


def test_serve_prints_its_secret_and_opens_it_through_a_private_file(cli, monkeypatch):
    opened, seen = Queue(), []

    def run(_server, listeners):
        listeners[0].close()
        file = Path((address := opened.get(timeout=20)).removeprefix("file://"))
        seen.append((address, file.read_text(), stat.S_IMODE(file.parent.stat().st_mode), file))

    monkeypatch.setattr(webbrowser, "open", opened.put)
    monkeypatch.setattr(uvicorn.Server, "run", run)
    tokens = []
    for options, given in (([], None), ([], None), ([], "a&b"), (["--token", "mine"], "a&b")):
        printed = cli("serve", "--port", 0, "--open", *options, env={"BLOBSQL_TOKEN": given}).stdout
        tokens.append(re.search(r"/\?token=(\S+)", printed)[1])
        address, contents, mode, file = seen.pop()
        assert tokens[-1] in contents and tokens[-1] not in address
        assert (mode, file.exists()) == (0o700, False)
    assert tokens[0] != tokens[1] and len(tokens[0]) >= 32 and tokens[2:] == ["a%26b", "mine"]
    assert cli("serve", "--token", "").exit_code == 2


def test_serve_says_why_it_cannot_start(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        busy, unknown = cli("serve", "--port", port), cli("serve", "--port", port, "-c", "nope")
    assert (busy.exit_code, unknown.exit_code) == (1, 2)
    assert f"can't listen on port {port}" in busy.stderr
    assert 'unknown collection "nope"' in unknown.stderr
