"""constraints.txt agrees with pyproject.toml. If it doesn't, run .ci/pin."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from project import ROOT


def applicable(lines, environment):
    requirements = (Requirement(line) for line in lines if not line.startswith("#"))
    return [x for x in requirements if not x.marker or x.marker.evaluate(environment)]


@pytest.mark.parametrize("platform", ["linux", "darwin"])
@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
def test_every_dependency_is_pinned_to_a_version_that_it_allows(python, platform):
    environment = {"python_version": python, "python_full_version": f"{python}.0"}
    environment["sys_platform"] = platform
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = {x.name: str(x.specifier).removeprefix("==") for x in applicable(lines, environment)}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for group in project["dependencies"], *project["optional-dependencies"].values():
        for wanted in applicable(group, environment):
            if wanted.name != "pip":
                assert pins[canonicalize_name(wanted.name)] in wanted.specifier, wanted
