"""The checkout's own files, and how to run the examples in its docs."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
STORED = ROOT / "tests/stored"  # a dump of each released format


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def run(url, *arguments, script=None):
    """Run Python, and return what it prints."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"BLOBSQL_DB": url}
    done = subprocess.run(command, input=script, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
