"""Machines unlike a developer's: read-only, without POSIX's calls, or far from conda-forge."""

import json
import os
import subprocess
import sys
import tarfile

import pytest

from blobsql.errors import SetupError
from blobsql.server import binaries

KERNEL = """
import os
def refuse(*arguments, **options):
    raise OSError(30, "Read-only file system")
from blobsql.vision.pixels.kernels import kernel
os.makedirs = refuse
@kernel
def double(x):
    return 2 * x
print(double(21))
"""
POOL = """
import signal, loky, multiprocessing.resource_tracker
# The standard library and loky have other ways on Windows, so the call is hidden from us alone.
masking = signal.pthread_sigmask
del signal.pthread_sigmask
from blobsql.library import process_pool
signal.pthread_sigmask = masking
process_pool.signal = process_pool.ensure_running = None
pool = process_pool.Pool(1)
print(pool.submit(pow, 2, 5).result())
pool.close()
"""


@pytest.mark.parametrize(("script", "printed"), [(KERNEL, 42), (POOL, 32)], ids=["disk", "signals"])
def test_work_goes_on_without_a_writable_disk_or_signal_masks(script, printed, tmp_path):
    (tmp_path / "script.py").write_text(script)
    assert int(subprocess.check_output([sys.executable, tmp_path / "script.py"])) == printed


def test_the_embedded_server_may_come_from_a_folder(tmp_path, monkeypatch):
    channel, records = tmp_path / "mirror/noarch", {}
    channel.mkdir(parents=True)
    for name, version in ("postgresql-plpython", "18.0"), ("python", f"{binaries.PYTHON}.0"):
        record = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": []}
        program = f"bin/{name}"
        listed = {"paths_version": 1, "paths": [{"_path": program, "path_type": "hardlink"}]}
        files = {"info/index.json": json.dumps(record), "info/paths.json": json.dumps(listed)}
        with tarfile.open(channel / f"{name}-{version}-0.tar.bz2", "w:bz2") as package:
            for path, text in (files | {program: "#!/bin/sh\n"}).items():
                (tmp_path / "file").write_text(text)
                (tmp_path / "file").chmod(0o755)
                package.add(tmp_path / "file", path)
        records[os.path.basename(package.name)] = record | {"subdir": "noarch"}
    (channel / "repodata.json").write_text(json.dumps({"packages": records}))
    monkeypatch.setenv("BLOBSQL_CACHE", str(tmp_path / "cache"))

    monkeypatch.setenv("BLOBSQL_CHANNEL", str(tmp_path / "nowhere"))
    with pytest.raises(SetupError, match="BLOBSQL_CHANNEL"):
        binaries.prefix()
    monkeypatch.setenv("BLOBSQL_CHANNEL", str(channel.parent))
    assert (binaries.prefix() / "bin/postgresql-plpython").exists()
