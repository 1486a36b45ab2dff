"""The cores and the memory that this process may use, within a container's limits."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from blobsql.errors import SetupError, UsageError

# Under the root of each version of Linux's control groups: its folder, its files for the limit and
# the usage, and the prefix of the lines of memory.stat that count the groups inside it too.
_CGROUPS = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def cores() -> int:
    """Return the number of cores that this process may use."""
    from loky import cpu_count  # type: ignore[import-untyped]

    return int(cpu_count())


def check_jobs(jobs: int | None) -> None:
    """Raise UsageError unless a number of workers is 1 or more, or None for the default."""
    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs can't be {jobs}", hint="Use 1 or more.")


def free_memory(root: Path = Path("/")) -> int:
    """Return the bytes that can still be used without swapping or passing a container's limit."""
    import psutil

    return min([psutil.virtual_memory().available, *_room_in_cgroups(root)])


def worker_count(memory_each: int) -> int:
    """Return one worker for each core, or as many as fit in memory. Raise if not one fits."""
    if (free := free_memory()) < memory_each:
        raise SetupError(
            "too little memory for the models",
            f"A worker needs {memory_each // 10**6} MB, and {max(free, 0) // 10**6} MB are free.",
            'Free some memory, or raise the container\'s limit. "--jobs 1" tries all the same.',
        )
    return min(cores(), free // memory_each)


def _room_in_cgroups(root: Path) -> Iterator[int]:
    """Yield the bytes left under each memory limit that applies to this process."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controller, group in (line.split(":", 2) for line in lines):
        if controller not in _CGROUPS:
            continue
        mount, limit, usage, prefix = _CGROUPS[controller]
        path = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / mount / x for x in (path, *path.parents)):
            with suppress(OSError, ValueError, KeyError):  # not mounted here, or a limit of "max"
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                # The usage counts cached files, which the kernel drops when it needs the room.
                cached = sum(int(stat[f"{prefix}{x}_file"]) for x in ("active", "inactive"))
                yield int((folder / limit).read_text()) - int((folder / usage).read_text()) + cached
