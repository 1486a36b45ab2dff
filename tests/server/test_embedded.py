"""The embedded server starts on demand, keeps to its owner, and recovers by itself."""

import os
import signal
import subprocess
import sys
from functools import partial

import psutil
import psycopg
import pytest

import clusters
import waiting
from blobsql.errors import SetupError, UsageError
from blobsql.server import deploy, embedded

PRINT_URL = "from blobsql.server import embedded; print(embedded.url(), flush=True)"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as other users")


@pytest.fixture(scope="module")
def cluster():
    with clusters.embedded() as cluster:
        value(cluster.url, "CREATE TABLE kept AS SELECT 42 AS answer")
        yield cluster


def value(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def python(code, home, **options):
    environment = os.environ | {"BLOBSQL_HOME": str(home)}
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, **options)


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


wait_until = partial(waiting.until, seconds=60)


def test_settings(cluster):
    expected = {"listen_addresses": "", "jit": "off", "server_encoding": "UTF8"}
    assert {name: value(cluster.url, f"SHOW {name}") for name in expected} == expected
    assert value(cluster.url, "SELECT current_database() || upper('é')") == "blobsqlÉ"


def test_stop_status_and_restart(cluster):
    embedded.url(cluster.home)
    pid = int((cluster.data / "postmaster.pid").read_text().split()[0])
    assert embedded.status(cluster.home).pid == pid
    assert embedded.stop(cluster.home)
    assert not embedded.stop(cluster.home)
    assert not embedded.status(cluster.home).running
    assert value(embedded.url(cluster.home), "TABLE kept") == 42


def test_asking_about_an_unused_home_creates_nothing(tmp_path):
    assert not embedded.status(tmp_path / "new").running
    assert not embedded.stop(tmp_path / "new")
    assert list(tmp_path.iterdir()) == []


def test_finding_a_running_server_imports_nothing_heavy(cluster):
    output, _ = python(f"{PRINT_URL}; import sys; print(*sys.modules)", cluster.home).communicate()
    url, modules = output.splitlines()
    assert url == cluster.url
    assert not {"rattler", "rich", "psutil", "filelock"} & set(modules.split())


def test_several_commands_create_one_server_in_an_awkward_home(tmp_path):
    closed = tmp_path / "closed"
    closed.mkdir(mode=0o700)
    home = closed / ('it\'s a, $long: "é" \\ ' + "x" * 120)
    try:
        commands = [python(PRINT_URL, home) for _ in range(3)]
        (url,) = {command.communicate()[0].strip() for command in commands}
        script = """CREATE OR REPLACE FUNCTION blobsql.three() RETURNS int LANGUAGE plpython3u AS
            'import site; site.addsitedir("blobsql/python"); import numpy; return numpy.sum(3)'"""
        with psycopg.connect(url) as connection:
            deploy.deploy(connection, script)
        assert value(url, "SELECT blobsql.three() FROM pg_extension WHERE extname = 'blobsql'") == 3
    finally:
        embedded.stop(home)


def test_recovers_from_a_kill_that_leaves_a_busy_backend(cluster):
    value(cluster.url, "CREATE EXTENSION IF NOT EXISTS plpython3u")
    with psycopg.connect(cluster.url, autocommit=True) as busy:
        backend = psutil.Process(busy.info.backend_pid)
        busy.pgconn.send_query(b'DO LANGUAGE plpython3u \'open("busy", "w")\nwhile True: pass\'')
        wait_until((cluster.data / "busy").exists)
        os.kill(embedded.status(cluster.home).pid, signal.SIGKILL)
        assert value(embedded.url(cluster.home), "TABLE kept") == 42
        assert not is_alive(backend)
        busy.close()


def test_waits_while_the_server_recovers_from_a_killed_backend(cluster):
    with psycopg.connect(cluster.url, autocommit=True) as victim:
        os.kill(victim.info.backend_pid, signal.SIGKILL)
        wait_until(lambda: "reinitializing" in (cluster.data / "server.log").read_text())
        assert value(embedded.url(cluster.home), "TABLE kept") == 42


def test_recovers_from_a_reboot_that_gave_its_process_id_to_another(cluster):
    stale = {path: path.read_text() for path in cluster.data.glob(".s.*.lock")}
    stale[cluster.data / "postmaster.pid"] = (cluster.data / "postmaster.pid").read_text()
    embedded.stop(cluster.home)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=cluster.data.stat().st_uid) as other:
        for path, text in stale.items():
            path.write_text(f"{other.pid}\n" + text.partition("\n")[2])
        assert not embedded.stop(cluster.home)
        assert value(embedded.url(cluster.home), "TABLE kept") == 42
        assert other.poll() is None


def test_recovers_from_a_deleted_socket(cluster):
    (cluster.data / ".s.PGSQL.5432").unlink()
    assert value(embedded.url(cluster.home), "TABLE kept") == 42


def test_a_dropped_database_is_made_again(cluster):
    other = f"{cluster.url} dbname=postgres"
    value(other, "ALTER DATABASE blobsql RENAME TO aside")
    assert value(embedded.url(cluster.home), "SELECT to_regclass('kept')") is None
    value(other, "DROP DATABASE blobsql")
    value(other, "ALTER DATABASE aside RENAME TO blobsql")


def test_outlives_ctrl_c_in_the_terminal_that_started_it(cluster):
    embedded.stop(cluster.home)
    code = f"{PRINT_URL}; import time; time.sleep(60)"
    with python(code, cluster.home, start_new_session=True, stderr=subprocess.DEVNULL) as command:
        command.stdout.readline()
        server = embedded.status(cluster.home).pid
        assert os.getsid(server) != command.pid
        os.killpg(command.pid, signal.SIGTERM)  # SIGINT is ignored under some test runners
    assert value(cluster.url, "TABLE kept") == 42
    assert embedded.status(cluster.home).pid == server


def test_variables_for_another_server_do_not_divert_it(cluster, monkeypatch, tmp_path):
    embedded.stop(cluster.home)
    variables = {
        "PGHOST": str(tmp_path),
        "PGHOSTADDR": "not an address",
        "PGPORT": "1",
        "PGUSER": "someone",
        "PGDATABASE": "something",
        "PGDATA": str(tmp_path),
        "PGSSLMODE": "require",
        "PGGSSENCMODE": "require",
        "PGCHANNELBINDING": "require",
        "PGTARGETSESSIONATTRS": "standby",
        "PGOPTIONS": "-c search_path=elsewhere",
    }
    for name, setting in variables.items():
        monkeypatch.setenv(name, setting)
    url = embedded.url(cluster.home)
    assert value(url, "TABLE kept") == 42
    assert (
        subprocess.check_output([embedded.program("psql"), "-XAtc", "TABLE kept", url]) == b"42\n"
    )


def test_a_failed_start_shows_the_log(cluster):
    embedded.stop(cluster.home)
    settings = cluster.data / "postgresql.auto.conf"
    settings.write_text("work_mem = 'plenty'")
    with pytest.raises(SetupError, match=r"(?s)did not start.*plenty"):
        embedded.url(cluster.home)
    settings.write_text("")
    assert value(embedded.url(cluster.home), "TABLE kept") == 42


@as_root
def test_other_accounts_cannot_connect(cluster):
    owner = cluster.data.stat().st_uid
    assert owner not in (0, 65534)
    command = [embedded.program("psql"), "-XAtc", "SELECT 1", cluster.url]
    nobody = subprocess.run(command, user=65534, group=65534, capture_output=True, env={})
    assert b"Permission denied" in nobody.stderr


@as_root
def test_root_does_not_take_over_the_data_of_another_user(tmp_path):
    (tmp_path / "data").mkdir()
    os.chown(tmp_path / "data", 12345, 12345)
    with pytest.raises(SetupError, match="belongs to another user"):
        embedded.url(tmp_path)
    assert (tmp_path / "data").stat().st_uid == 12345


def test_a_database_that_cannot_be_upgraded_can_still_be_reached():
    with clusters.embedded() as cluster:

        def run(*arguments):
            environment = os.environ | {"BLOBSQL_HOME": str(cluster.home)}
            command = [sys.executable, "-m", "blobsql", *arguments]
            return subprocess.run(command, env=environment, capture_output=True, text=True)

        run("psql", "-c", "UPDATE blobsql.format SET version = 99")
        assert run("collections").returncode == 1
        assert run("server", "url").stdout.strip() == cluster.url
        reached = run("psql", "-Atc", "SELECT version FROM blobsql.format")
        assert reached.stdout == "99\n" and "format 99" in reached.stderr


def test_a_home_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="BLOBSQL_HOME"):
        embedded.url(tmp_path / "file")


def test_an_unknown_program_gets_a_suggestion():
    with pytest.raises(UsageError, match='did you mean "pg_dump"'):
        embedded.program("pgdump")
