"""The count of usable processors, and a limit of one BLAS thread for small matrices."""

import math
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

from bayes_prior.caches import preserve_settings

with preserve_settings():
    from threadpoolctl import ThreadpoolController


_CGROUP_PATTERN = re.compile(r"^\d+:(?:|(?:\w+,)*cpu(?:,\w+)*):(/.*)", re.M)
_QUOTA_FILES = {
    "sys/fs/cgroup": ["cpu.max"],
    "sys/fs/cgroup/cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"],
}

_lock = threading.Lock()
_active_limits: list[Any] = []
_get_controller = cache(ThreadpoolController)


def count_processors() -> int:
    """Return the processor count allowed by the CPU affinity and the cgroup quotas."""
    return min([os.process_cpu_count() or 1, *_read_cpu_quotas()])


@cache
def _read_cpu_quotas(root: Path = Path("/")) -> list[int]:
    """Read the CPU quotas of the process's cgroups and their ancestors, in cgroup v1 or v2.

    `os.process_cpu_count` ignores quotas, and joblib is not a required dependency.
    """
    groups, quotas = [Path("/")], []
    with suppress(OSError):
        groups += map(Path, _CGROUP_PATTERN.findall((root / "proc/self/cgroup").read_text("utf-8")))
    for group in {ancestor for member in groups for ancestor in (member, *member.parents)}:
        for mount, files in _QUOTA_FILES.items():
            directory = root / mount / group.relative_to("/")
            with suppress(OSError, ValueError):  # Unlimited is "max" in cgroup v2 and -1 in v1.
                content = b" ".join((directory / name).read_bytes() for name in files)
                quota, period = map(int, content.split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas


def limit_blas_threads[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` with BLAS on one thread.

    More threads slow down small matrix products, busy-wait on the cores that the chains need, and
    make the rounding of sums, and so a seeded fit, depend on the number of cores.
    """

    @wraps(function)
    def call_with_limit(*args: P.args, **kwargs: P.kwargs) -> R:
        # The limit is process-wide: the first active call sets it and the last restores it.
        with _lock:
            if _active_limits:
                _active_limits.append(_active_limits[0])
            else:
                _active_limits.append(_get_controller().limit(limits=1, user_api="blas"))
        try:
            return function(*args, **kwargs)
        finally:
            with _lock:
                limit = _active_limits.pop()
                if not _active_limits:
                    limit.restore_original_limits()

    return call_with_limit
