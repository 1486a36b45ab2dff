"""Install conda-forge packages: `python -m blobsql.server.download PREFIX SPEC...`.

They come from the mirror or folder in BLOBSQL_CHANNEL, if it is set. Progress goes to standard
error, and the cause of a failure to standard output.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import rattler
from rattler.install import InstallerReporter
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, SpinnerColumn


class Downloads(InstallerReporter):
    """One progress bar for all downloads. Each `_start` method returns the download's id."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.task = progress.add_task("Installing PostgreSQL (first use only)", total=None)
        self.received: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self.progress.advance(self.task, progress - self.received.get(download_idx, 0))
        self.received[download_idx] = progress


async def install(prefix: Path, specs: list[str], downloads: Downloads) -> None:
    """Install `specs` and what they need in `prefix`, in place of whatever is there."""
    shutil.rmtree(prefix, ignore_errors=True)
    machine = rattler.VirtualPackage.detect()
    channel = os.environ.get("BLOBSQL_CHANNEL") or "conda-forge"
    records = await rattler.solve([channel], specs, virtual_packages=machine)
    size = sum(record.size or 0 for record in records)
    downloads.progress.update(downloads.task, total=size)
    # Files linked from the user's own package cache would keep the permissions they have there.
    with TemporaryDirectory(dir=prefix.parent) as packages:
        await rattler.install(
            records, prefix, cache_dir=Path(packages), show_progress=False, reporter=downloads
        )
    downloads.progress.update(downloads.task, completed=size)


def compile_standard_library(prefix: Path) -> None:
    """Refresh Python's bytecode, which comes partly stale and which a backend may not write."""
    for library in prefix.glob("lib/python3.??"):
        command = [str(prefix / "bin/python"), "-I", "-m", "compileall", "-qq", "-j0", str(library)]
        subprocess.run(command, capture_output=True)  # its tests warn


def main(prefix: str, *specs: str) -> int:
    """Run the installation, and return the exit status."""
    columns = SpinnerColumn(), "{task.description}", BarColumn(), DownloadColumn()
    try:
        with Progress(*columns, console=Console(stderr=True)) as progress:
            downloads = Downloads(progress)  # type: ignore[abstract]  # the other events do nothing
            asyncio.run(install(Path(prefix), list(specs), downloads))
            compile_standard_library(Path(prefix))
    except (Exception, KeyboardInterrupt) as error:  # rattler's errors have no common base
        print(error, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # rattler's threads may outlive a finalised interpreter
