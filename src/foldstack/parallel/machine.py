"""What this machine really offers, which inside a container is less than it reports."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from foldstack.core.errors import InputError

# The limit, the statistics, and the statistic for memory that cannot be reclaimed: cgroups version 2, then 1.
CGROUPS = (("memory.max", "memory.stat", "anon"), ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"))
USABLE_MEMORY_SHARE = 0.8  # the rest is for the driver, and for errors in the jobs' estimates


def usable_cores() -> int:
    from joblib import cpu_count  # heeds affinity and CPU quotas

    return int(cpu_count())


def usable_memory() -> float:
    """Bytes for all jobs at once."""
    return USABLE_MEMORY_SHARE * free_memory()


def free_memory() -> float:
    import psutil

    free = float(psutil.virtual_memory().available)
    root = Path("/sys/fs/cgroup")
    for limit_file, statistics_file, key in CGROUPS:
        with suppress(OSError, ValueError, KeyError):
            used = dict(line.split() for line in (root / statistics_file).read_text().splitlines())[key]
            free = min(free, float((root / limit_file).read_text()) - float(used))
    return free


def gpu_devices(device: str) -> list[str]:
    """The GPUs that `--device` stands for, under the names that CUDA libraries take."""
    if device == "cpu":
        return []
    if device != "cuda":
        raise InputError(f"--device is cpu or cuda, not {device!r}. CUDA_VISIBLE_DEVICES picks among the GPUs.")
    count = 0
    if shutil.which("nvidia-smi"):
        listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout
        count = sum(line.startswith("GPU ") for line in listing.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        count = min(count, sum(name not in ("", "-1") for name in visible.split(",")))
    if not count:
        raise InputError("--device cuda needs an NVIDIA GPU, and nvidia-smi shows none. Leave it out to use the CPU.")
    return [f"cuda:{number}" for number in range(count)]


def gpu_variables(device: str) -> dict[str, str]:
    """The environment in which a process sees that GPU alone. Hugging Face's Trainer would spread over them all."""
    if device == "cpu":
        return {}
    number = device.removeprefix("cuda:")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": visible.split(",")[int(number)] if visible else number}
