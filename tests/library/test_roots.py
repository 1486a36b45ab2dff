"""A worker reads nothing outside its roots. Each server here is a mock on loopback."""

import os

import pytest

from blobsql.errors import PictureError, UsageError
from blobsql.library import roots
from blobsql.library.roots import Roots
from web_server import serving


@pytest.fixture
def web(monkeypatch):
    with serving(monkeypatch, b"inside") as web:
        yield web


@pytest.fixture
def root(tmp_path):
    for name, text in {"root/in/a.png": "inside", "root2/a.png": "outside"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    for name, target in {"near": "in/a.png", "far": "../root2/a.png", "up": ".."}.items():
        (tmp_path / "root" / name).symlink_to(target)
    return tmp_path / "root"


def test_paths_and_links_that_stay_inside_are_read(root):
    (alias := root.with_name("alias")).symlink_to(root)
    for path in ("in/a.png", "near", "in/../near", f"{root}/near", (root / "near").as_uri()):
        assert Roots([root]).read(path)[1] == Roots([alias]).read(path)[1] == b"inside"


def test_no_path_or_link_leads_out(root):
    outside = root.with_name("root2") / "a.png"
    for path in ("far", "up/root2/a.png", "../root2/a.png", "../absent", outside, outside.as_uri()):
        with pytest.raises(PictureError, match="outside the worker's roots"):
            Roots([root]).read(str(path))


def test_a_folder_that_becomes_a_link_after_the_check_is_not_followed(root, monkeypatch):
    open_checked = roots._open_without_links

    def swap_and_open(*arguments):
        (root / "in").rename(root / "was")
        (root / "in").symlink_to("../root2")
        return open_checked(*arguments)

    monkeypatch.setattr(roots, "_open_without_links", swap_and_open)
    with pytest.raises(PictureError):
        Roots([root]).read("in/a.png")


def test_only_regular_files_of_a_limited_size_are_read(root, monkeypatch):
    os.mkfifo(root / "pipe")
    monkeypatch.setattr(roots, "LARGEST_PICTURE", 3)
    for path, why in {"pipe": "regular", "in": "regular", "": "regular", "near": "larger"}.items():
        with pytest.raises(PictureError, match=why):
            Roots([root]).read(path)


def test_only_urls_under_a_root_are_asked_for(web, monkeypatch, root):
    allowed, host = Roots([f"{web.url}/photos"]), web.url.removeprefix("http://")
    assert allowed.read("a b.png") == (f"{web.url}/photos/a%20b.png", b"inside")
    assert allowed.read(f"http://ann:secret@{host}/photos/b")[0] == f"{web.url}/photos/b"
    with serving(monkeypatch, b"outside") as other:
        paths = ["photos2/a", "photos/../a", "photos/%2e%2e/a", "photos/%252e%252e/a", "a?/photos/"]
        paths += ["photos/..;/a", "photos/..\\a", "photos/.\t./a"]
        for url in [
            *(f"{web.url}/{path}" for path in paths),
            "../a",
            f"{other.url}/photos/a",
            other.url.replace("//", f"//{host}@") + "/photos/a",
            f"zip://a::{web.url}/photos/a",
            f"{root}/in/a.png",
        ]:
            with pytest.raises(PictureError, match="outside the worker's roots"):
                allowed.read(url)
        assert other.asked == [] and len(web.asked) == 2


def test_a_redirect_is_followed_only_under_a_root(web, monkeypatch):
    allowed = Roots([f"{web.url}/photos/"])
    with serving(monkeypatch, b"outside") as other:
        moves = {"near": "here", "up": "../a", "far": f"{other.url}/photos/a", "twice": "far"}
        moves = {f"/photos/{name}": (302, {"Location": to}, b"") for name, to in moves.items()}
        web.answer = lambda path: moves.get(path, (200, {}, b"inside"))
        assert allowed.read("near")[1] == b"inside"
        for name in ("up", "far", "twice"):
            with pytest.raises(PictureError, match="redirects to a URL outside"):
                allowed.read(name)
        assert other.asked == [] and all(path.startswith("/photos/") for _, path in web.asked)


def test_a_bucket_is_checked_by_name_alone():
    allowed = Roots(["s3://bucket/photos"])
    allowed.check_url("s3://bucket/photos/a?b#c.png")
    for url in ("s3://bucket2/photos/a", "s3://bucket/photos/a?/../../b", "gs://bucket/photos/a"):
        with pytest.raises(PictureError):
            allowed.check_url(url)


def test_a_root_is_a_folder_or_a_plain_url(root):
    for wrong in (root / "absent", root / "near", "zip://a", "https://", "https://a.invalid/?b"):
        with pytest.raises(UsageError, match="root"):
            Roots([wrong])
