"""Deployment puts the packages and the extension into a server, and keeps them up to date."""

import json
import os
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
from psycopg.rows import dict_row

import clusters
from blobsql.errors import SetupError
from blobsql.server import deploy_receiver, embedded, packages, wheels
from blobsql.server.deploy import deploy, is_current, why_unsupported

SCRIPT = """
CREATE OR REPLACE FUNCTION blobsql.evaluate(code text) RETURNS text LANGUAGE plpython3u AS $$
import site; site.addsitedir("blobsql/python")
return eval(code, {"load": __import__("importlib").import_module})
$$;
CREATE OR REPLACE FUNCTION blobsql.edition() RETURNS int LANGUAGE plpython3u AS 'return 3 % 2';
REVOKE ALL ON FUNCTION blobsql.evaluate FROM PUBLIC;
"""
NEWER_SCRIPT = (
    SCRIPT.replace("3 % 2", "2")
    + "CREATE OR REPLACE FUNCTION blobsql.added() RETURNS int LANGUAGE plpython3u AS 'return 7'"
)
IS_EXTENSION = "SELECT count(*) = 1 FROM pg_extension WHERE extname = 'blobsql'"


@pytest.fixture(scope="module")
def embedded_cluster():
    with clusters.embedded() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def debian_cluster():
    with clusters.debian() as cluster:
        yield cluster


@pytest.fixture(params=["embedded_cluster", "debian_cluster"])
def cluster(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """The files of a copy of the package, which holds still while the checkout is edited."""
    folder = tmp_path_factory.mktemp("package")
    files = {name: str(folder / name) for name in packages.own().files}
    shutil.copytree(packages.folder_of("blobsql"), folder / "blobsql")
    return files


@pytest.fixture(autouse=True)
def edit(package, monkeypatch, tmp_path):
    """Give the package one more module, and return the function that rewrites it."""
    module = tmp_path / "edited.py"
    module.write_text("word = 'first'")
    bundle = packages.Bundle(package | {"blobsql/edited.py": str(module)})
    monkeypatch.setattr(packages, "own", lambda: bundle)
    return lambda word: module.write_text(f"word = {word!r}")


def value(url, statement, *parameters):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchone()[0] if cursor.description else None


def evaluate(url, code):
    return value(url, "SELECT blobsql.evaluate(%s)", code)


@pytest.fixture
def new_database():
    """A function that makes an empty database in a cluster, and gives its connection string."""
    with ExitStack() as stack:

        def make(cluster):
            name = f"d{uuid.uuid4().hex}"
            value(cluster.url, f"CREATE DATABASE {name}")
            stack.callback(value, cluster.url, f"DROP DATABASE {name} (FORCE)")
            return f"{cluster.url} dbname={name}"

        yield make


def deployed(url, script=SCRIPT):
    with psycopg.connect(url) as connection:
        deploy(connection, script)
    return url


def current(url, script=SCRIPT):
    with psycopg.connect(url) as connection:
        return is_current(connection, script)


def test_the_server_imports_its_own_compiled_copies(cluster, new_database):
    url = deployed(new_database(cluster))
    for package in ("blobsql", "numpy", "faiss", "lark", "sqlglot"):
        assert evaluate(url, f"load('{package}').__file__").startswith(f"{cluster.data}/blobsql")
    assert evaluate(url, "str(load('numpy').linalg.det([[2, 0], [0, 1]]))") == "2.0"
    assert evaluate(url, "load('os').environ['OPENBLAS_NUM_THREADS']") == "1"
    folder = Path(evaluate(url, "load('blobsql').__path__[0]"))
    assert (folder / "sql/blobsql.control").exists()
    assert list(folder.glob("grammar/*.lark"))
    assert list(folder.glob("server/__pycache__/download.*.pyc"))  # which it never imports


def test_every_path_is_short_enough_for_pg_basebackup(cluster):
    deployed(cluster.url)
    paths = [path.relative_to(cluster.data) for path in cluster.data.rglob("*")]
    assert max(len(str(path)) for path in paths) < 100


def test_an_update_keeps_the_views_that_use_the_functions(cluster, new_database):
    url = new_database(cluster)
    assert not current(url)
    deployed(url)
    value(url, "CREATE VIEW mine AS SELECT blobsql.edition()")
    assert (current(url), current(url, NEWER_SCRIPT)) == (True, False)
    deployed(url, NEWER_SCRIPT)
    assert (current(url), current(url, NEWER_SCRIPT)) == (False, True)
    assert value(url, "SELECT ARRAY[edition, blobsql.added()] FROM mine") == [2, 7]
    assert value(deployed(url), "TABLE mine") == 1  # and back


def test_the_extension_can_be_dropped_and_created_in_any_database(cluster, new_database):
    url = deployed(new_database(cluster))
    value(url, "CREATE TABLE blobsql.kept AS SELECT 42")
    value(url, "DROP EXTENSION blobsql")
    assert value(url, "TABLE blobsql.kept") == 42
    assert not current(url)
    other = new_database(cluster)
    value(other, "CREATE EXTENSION blobsql CASCADE")
    assert value(other, "SELECT blobsql.edition()") == 1
    assert current(other)


def test_a_dump_restores_after_an_upgrade(cluster, new_database):
    url = deployed(new_database(cluster))
    value(url, "CREATE VIEW mine AS SELECT blobsql.edition()")
    dump = subprocess.check_output([cluster.programs / "pg_dump", url])
    deployed(url, NEWER_SCRIPT)
    copy = new_database(cluster)
    restore = [cluster.programs / "psql", "-X", "-v", "ON_ERROR_STOP=1", copy]
    subprocess.run(restore, input=dump, check=True, capture_output=True)
    assert value(copy, "TABLE mine") == 2


def test_without_a_writable_share_folder_it_is_a_plain_script(monkeypatch):
    with clusters.debian() as cluster:  # its own, since the shared one may hold the extension
        url, folder = cluster.url, cluster.extensions
        with monkeypatch.context() as patch:
            patch.setattr("platform.node", lambda: "a client on another machine")
            folder.chmod(0o555)
            try:
                deployed(url)
            finally:
                folder.chmod(0o755)
        assert not value(url, IS_EXTENSION)
        assert current(url)
        assert value(deployed(url, NEWER_SCRIPT), "SELECT blobsql.edition()") == 2


def test_old_code_stays_while_a_backend_uses_it(embedded_cluster, edit, new_database):
    root = embedded_cluster.data / deploy_receiver.ROOT

    def deploy_much_later(word):
        edit(word)
        for folder in root.glob(deploy_receiver.FOLDERS):
            os.utime(folder, (0, 0))
        deployed(url)

    url = deployed(new_database(embedded_cluster))
    with psycopg.connect(url) as old:
        ask = "SELECT blobsql.evaluate(%s)"
        (first,) = old.execute(ask, ["load('blobsql').__path__[0]"]).fetchone()
        edit("second")
        assert not current(url)
        deploy_much_later("second")
        deploy_much_later("the third")
        assert evaluate(url, "load('blobsql.edited').word") == "the third"
        assert old.execute(ask, ["load('blobsql.edited').word"]).fetchone() == ("first",)
    embedded.stop(embedded_cluster.home)
    embedded.url(embedded_cluster.home)
    deploy_much_later("the third")
    assert not Path(first).exists()
    in_use = json.loads((root / "python/current").read_text())["folders"]
    assert {folder.name for folder in root.glob(deploy_receiver.FOLDERS)} == set(in_use)


def test_concurrent_deployments(embedded_cluster, edit, new_database):
    edit("not yet on the server")
    urls = [new_database(embedded_cluster) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(deployed, urls * 2))
    for url in urls:
        assert current(url)
        assert value(url, IS_EXTENSION)
        assert evaluate(url, "load('blobsql.edited').word") == "not yet on the server"


def test_it_stays_inside_the_callers_transaction(embedded_cluster, new_database):
    url = new_database(embedded_cluster)
    factories = {"row_factory": dict_row, "cursor_factory": psycopg.RawCursor}
    with psycopg.connect(url, **factories) as connection:
        connection.execute("CREATE TABLE mine ()")
        deploy(connection, SCRIPT)
        assert is_current(connection, SCRIPT)
        connection.rollback()
    assert not current(url)
    assert value(url, "SELECT to_regclass('mine')") is None


def test_a_replica_gets_the_files_alone(embedded_cluster, edit, new_database):
    name = value(deployed(new_database(embedded_cluster)), "SELECT current_database()")
    with clusters.embedded(replica_of=embedded_cluster) as replica:
        url = f"{replica.url} dbname={name}"
        assert evaluate(url, "load('blobsql.edited').word") == "first"
        edit("second")
        assert evaluate(deployed(url), "load('blobsql.edited').word") == "second"


def test_obstacles(embedded_cluster):
    with psycopg.connect(embedded_cluster.url) as connection:
        assert why_unsupported(connection) is None
        connection.execute("SET ROLE pg_monitor")
        assert why_unsupported(connection) == 'role "pg_monitor" is not a superuser'
        with pytest.raises(SetupError, match="not a superuser"):
            deploy(connection, SCRIPT)


def test_a_server_without_plpython_is_an_obstacle():
    with clusters.debian(plpython=False) as cluster, psycopg.connect(cluster.url) as connection:
        assert why_unsupported(connection) == "plpython3u is not available on the server"


@pytest.mark.parametrize(
    ("target", "fits", "does_not_fit"),
    [
        (("linux", "aarch64", "2.28", ""), "manylinux_2_28_aarch64", "manylinux_2_29_aarch64"),
        (("linux", "x86_64", "", ""), "musllinux_1_2_x86_64", "manylinux_2_17_x86_64"),
        (("darwin", "arm64", "", "13.2"), "macosx_11_0_arm64", "macosx_14_0_arm64"),
        (("darwin", "arm64", "", "10.16"), "macosx_11_0_arm64", "macosx_12_0_arm64"),
        (("darwin", "x86_64", "", "10.16"), "macosx_10_13_x86_64", "macosx_12_0_x86_64"),
        (("darwin", "x86_64", "", "10.15.7"), "macosx_10_9_x86_64", "macosx_11_0_x86_64"),
        (("darwin", "x86_64", "", "13"), "macosx_10_13_x86_64", "macosx_14_0_x86_64"),
    ],
)
def test_wheel_tags_follow_the_servers_platform(target, fits, does_not_fit):
    platforms = wheels.Target([3, 12], *target).platforms()
    assert fits in platforms
    assert does_not_fit not in platforms


def test_a_server_with_an_old_python_is_refused():
    with pytest.raises(SetupError, match=r"Python 3\.9"):
        wheels.folders_for(wheels.Target([3, 9], "linux", "x86_64", "2.34", ""))


def test_a_server_that_faiss_has_no_wheel_for_goes_without(monkeypatch, tmp_path, caplog):
    def download(wheel, target, folder):
        if wheel is wheels.FAISS:
            raise SetupError(f"could not download {folder.name} for the server")
        folder.mkdir()

    monkeypatch.setattr(wheels.paths, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(wheels, "download", download)
    found = wheels.folders_for(wheels.Target([3, 12], "darwin", "arm64", "", "10.16"))
    assert [folder.name for folder in found] == ["numpy", "numpy.libs", "orjson"]
    assert "could not download faiss-cpu-cp312-macosx_11_0_arm64" in caplog.text
