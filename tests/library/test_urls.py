"""Pictures on web servers, in buckets and in archives. Each server here is a mock on loopback."""

import tarfile
import zipfile
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest

import paintings
from blobsql.errors import PictureError
from blobsql.library import filesystems, urls
from cameras import xmp
from web_server import serving

pytest.importorskip("aiohttp", reason="needs aiohttp")
pytest.importorskip("fsspec", reason="needs fsspec")

PNG = paintings.png(0)
OLD = {"taken": "1984-01-01T00:00:00"}
MONDAY = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}


@pytest.fixture
def web(monkeypatch):
    """It answers by its `answer(path)`, and notes what is `asked` and the client's `pauses`."""
    with serving(monkeypatch, PNG) as web:
        web.pauses, web.answer = [], lambda _: (200, MONDAY, PNG)
        monkeypatch.setattr(filesystems, "sleep", web.pauses.append)
        yield web


def listed(url):
    return [x for x in urls.files(url) if isinstance(x, urls.Found)]


@pytest.mark.parametrize(
    ("status", "cause", "tries"),
    [
        (404, "no such file or directory", 1),
        (401, "the server answered 401 Unauthorized", 1),
        (403, "the server answered 403 Forbidden", 1),
        (429, "the server answered 429 Too Many Requests", 5),
        (503, "the server answered 503 Service Unavailable", 5),
    ],
)
@pytest.mark.parametrize("use", [listed, urls.read])
def test_a_refusal_says_what_it_was(web, status, cause, tries, use):
    web.answer = lambda _: (status, {}, b"")
    with pytest.raises(PictureError) as raised:
        use(f"{web.url}/a.png?size=4&sig=secret")
    assert raised.value.message == cause
    assert sum(method == "GET" for method, _ in web.asked) == tries


def test_a_busy_server_is_asked_again_when_it_says(web):
    answers = iter([(503, {}, b""), (429, {"Retry-After": "7"}, b""), None, None, (200, {}, PNG)])
    web.answer = lambda _: next(answers)
    assert urls.read(f"{web.url}/a.png") == PNG
    assert web.pauses[:2] == [0.5, 7]


def test_an_unchanged_address_is_not_fetched_again(db, web):
    assert db.ingest(f"{web.url}/a.png").added == 1
    web.asked.clear()
    assert db.ingest(f"{web.url}/a.png").unchanged == 1
    assert web.asked == [("HEAD", "/a.png")]
    web.answer = lambda _: (200, {"Last-Modified": "Tue, 02 Jan 2024 00:00:00 GMT"}, PNG)
    db.ingest(f"{web.url}/a.png")
    assert ("GET", "/a.png") in web.asked


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/a%2Fb%7E.png?c=k%2Fus%3A1&s=a%2Bb%3D~&x=a::b", None),
        ("/a b/café 100%.png", "/a%20b/caf%C3%A9%20100%25.png"),
    ],
)
def test_an_address_is_sent_as_it_was_signed(web, given, sent):
    (found,) = listed(web.url + given)
    assert urls.read(found.path) == PNG
    assert {path for _, path in web.asked} == {sent or given}


def test_the_environments_proxy_is_used(web, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", web.url)
    assert urls.read(f"{web.url}/a.png") == PNG
    assert web.asked == [("GET", f"{web.url}/a.png")]  # a whole URL, as a proxy is asked


def bucket(objects):
    """Answer as S3 does for a bucket called photos."""

    def answer(path):
        parts = urlsplit(path)
        key, query = unquote(parts.path)[len("/photos/") :], parse_qs(parts.query)
        if key:
            return (200, {"ETag": "e"}, objects[key]) if key in objects else (404, {}, b"")
        (prefix,), entries = query.get("prefix", [""]), set()
        for name in (x for x in objects if x.startswith(prefix)):
            step, slash, _ = name.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                entries.add(f"<CommonPrefixes><Prefix>{prefix}{step}/</Prefix></CommonPrefixes>")
            else:
                facts = f"<Key>{escape(name)}</Key><ETag>e</ETag><Size>{len(objects[name])}</Size>"
                entries.add(f"<Contents>{facts}</Contents>")
        body = f"<KeyCount>{len(entries)}</KeyCount>{''.join(sorted(entries))}"
        return 200, {}, f"<ListBucketResult>{body}</ListBucketResult>".encode()

    return answer


def test_any_key_in_a_bucket_is_found_and_read(web, monkeypatch):
    s3fs = pytest.importorskip("s3fs", reason="needs s3fs")
    settings = {"ENDPOINT_URL": web.url, "ACCESS_KEY_ID": "k", "SECRET_ACCESS_KEY": "s"}
    for name, value in (settings | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    keys = ["1.png", "a/2.png", "a//3.png", "a//b///4.png", "a/c/5.png", "x::y/6::7.png", "z/8.png"]
    objects = {key: key.encode() for key in keys}
    web.answer = bucket(objects | {"a/": b"", "z/": b""})
    s3fs.S3FileSystem.clear_instance_cache()
    try:
        for folder in "", "a", "x::y/":
            wanted = {f"s3://photos/{x}": objects[x] for x in keys if x.startswith(folder)}
            assert {x.path: urls.read(x.path) for x in listed(f"s3://photos/{folder}")} == wanted
    finally:
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_is_a_folder(db, sql, tmp_path, monkeypatch, kind):
    names = ["a@2x.png", "b@2x.png", "deep/er/c.png"]
    members = {name: paintings.png(n) for n, name in enumerate(names)}
    members |= {"__MACOSX/a.png": b"", "deep/er/c.xmp": xmp(exif_DateTimeOriginal="1984")}
    for name, content in members.items():
        (tmp_path / "all" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "all" / name).write_bytes(content)

    def pack():
        path = tmp_path / f"all.{kind}"
        with zipfile.ZipFile(path, "w") if kind == "zip" else tarfile.open(path, "w") as archive:
            for name in members:
                (archive.write if kind == "zip" else archive.add)(tmp_path / "all" / name, name)
        return path

    path = pack()
    monkeypatch.chdir(tmp_path)
    report = db.ingest(f"{kind}://::all.{kind}")
    assert (report.added, report.keys) == (3, [f"{kind}://{name}::{path}" for name in names])
    assert sql("SELECT meta FROM blobsql.images WHERE id = %s", report.ids[2]) == [(OLD,)]
    assert db.ingest([f"{kind}://deep::{path}", report.keys[0]]).unchanged == 2
    assert db.ingest(f"{kind}://none.png::{path}").failed[0].reason == "no such file or directory"

    (tmp_path / "all/a@2x.png").write_bytes(paintings.png(9))
    assert db.ingest(f"{kind}://::{pack()}").added == 1
