"""Print the size of what `pip install .` installs, without models or extras.

    python -m benchmarks.ingest.environment

It adds up the files of blobsql's requirements as they are installed here, so it needs no new
environment. blobsql's own files are counted from this checkout.
"""

import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def required(lines, extras=("",)):
    """Yield the name of each distribution that some requirements bring, perhaps repeatedly."""
    for requirement in map(Requirement, lines):
        marker = requirement.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in extras):
            yield canonicalize_name(requirement.name)
            yield from required(
                metadata.requires(requirement.name) or (), ("", *requirement.extras)
            )


def megabytes(paths):
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6


def main():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    names = set(required(project["dependencies"]))
    sizes = {name: megabytes(x.locate() for x in metadata.files(name)) for name in names}
    sizes["blobsql"] = megabytes((ROOT / "blobsql").rglob("*"))
    print(f"{sum(sizes.values()):,.0f} MB in {len(sizes)} packages")
    for name in sorted(sizes, key=sizes.get, reverse=True)[:8]:
        print(f"{sizes[name]:6.0f} MB  {name}")


if __name__ == "__main__":
    main()
