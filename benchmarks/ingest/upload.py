"""Time `blobsql query --bind FILE` on an `objects` collection, and measure its peak memory.

    python -m benchmarks.ingest.upload PHOTO [--earlier CLONE]

The process starts, loads the models, describes the photo and searches, as for an upload. `CLONE` is
a checkout of another release, whose requirements are installed too. It gets an embedded server of
its own, and the two take turns. Each figure is the median of five runs.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

RUNS = 5


def run(clone, home, *arguments):
    """Run a clone's command line, and return its seconds, its CPU seconds and its peak MB."""
    variables = {name: x for name, x in os.environ.items() if name != "BLOBSQL_DB"}
    variables |= {"PYTHONPATH": str(clone), "BLOBSQL_HOME": home}
    command, start = [sys.executable, "-m", "blobsql", *arguments], time.perf_counter()
    process = subprocess.Popen(command, cwd=clone, env=variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak


@contextmanager
def collection(clone, photo):
    """Yield the home folder of a new embedded server that holds one photo."""
    with TemporaryDirectory() as home:
        os.chmod(home, 0o755)  # Root's server runs under another account.
        try:
            run(clone, home, "ingest", photo, "--recipe", "objects")
            yield home
        finally:
            run(clone, home, "server", "stop")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", type=Path)
    parser.add_argument("--earlier", type=Path, help="a checkout of another release")
    arguments = parser.parse_args()
    photo = arguments.photo.resolve()
    clones = [Path(__file__).parents[2], *filter(None, [arguments.earlier])]

    with ExitStack() as stack:
        homes = [stack.enter_context(collection(clone.resolve(), photo)) for clone in clones]
        for title, bind in [("A whole photo", photo), ("A box", f"{photo}@0.2,0.2,0.8,0.8")]:
            query = "query", ":a", "--bind", f"a={bind}"
            pairs = list(zip(clones, homes, strict=True))
            rounds = [[run(x.resolve(), home, *query) for x, home in pairs] for _ in range(RUNS)]
            print(title)
            for clone, runs in zip(clones, zip(*rounds, strict=True), strict=True):
                seconds, cpu, peak = map(median, zip(*runs, strict=True))
                print(f"  {clone}: {seconds:.2f} s, {cpu:.2f} s of CPU, {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
