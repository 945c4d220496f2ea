"""What this machine really offers, which inside a container is less than it reports."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from foldstack.core.errors import InputError

# The limit, the statistics, and the statistic for memory that cannot be reclaimed: cgroups version 2, then 1.
CGROUPS = (("memory.max", "memory.stat", "anon"), ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"))


def usable_cores() -> int:
    from joblib import cpu_count  # heeds affinity and CPU quotas

    return int(cpu_count())


def free_memory() -> float:
    import psutil

    free = float(psutil.virtual_memory().available)
    root = Path("/sys/fs/cgroup")
    for limit, statistics, held in CGROUPS:
        with suppress(OSError, ValueError, KeyError):
            used = dict(line.split() for line in (root / statistics).read_text().splitlines())[held]
            free = min(free, float((root / limit).read_text()) - float(used))
    return free


def gpu_cards(device: str) -> list[str]:
    """The cards that `--device` stands for, under the names that CUDA libraries take."""
    if device == "cpu":
        return []
    if device != "cuda":
        raise InputError(f"--device is cpu or cuda, not {device!r}. CUDA_VISIBLE_DEVICES picks among the cards.")
    count = 0
    if shutil.which("nvidia-smi"):
        listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout
        count = sum(line.startswith("GPU ") for line in listing.splitlines())
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        count = min(count, sum(name not in ("", "-1") for name in visible.split(",")))
    if not count:
        raise InputError("--device cuda needs an NVIDIA GPU, and nvidia-smi shows none. Leave it out to use the CPU.")
    return [f"cuda:{number}" for number in range(count)]


def only_card(device: str) -> dict[str, str]:
    """The environment in which a process sees that card alone. Hugging Face's Trainer would spread over them all."""
    if device == "cpu":
        return {}
    number, visible = device.partition(":")[2], os.environ.get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": visible.split(",")[int(number)] if visible else number}
