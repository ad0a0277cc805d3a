"""A Dask cluster on this machine.

Its workers start by Dask's own command. `multiprocessing` would import the user's script in each of them.
"""

import logging
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LOOPBACK = "127.0.0.1"
"""By default Dask listens on every interface."""


@contextmanager
def local_cluster(workers: int, scratch: Path) -> Iterator[str]:
    """Start a cluster, and yield its scheduler's address."""
    import distributed
    import psutil

    places = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
    options = {**places, "nworkers": workers, "nthreads": 1, "memory_limit": 0, "local_directory": scratch}
    with distributed.LocalCluster(n_workers=0, silence_logs=logging.CRITICAL, protocol="tcp://", **places) as cluster:  # type: ignore
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        command = [
            sys.executable,
            "-P",
            "-m",
            "distributed.cli.dask_worker",
            cluster.scheduler_address,
            "--death-timeout=30",
            *flags,
        ]
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as nannies:
            try:
                yield cluster.scheduler_address
            finally:
                with suppress(psutil.Error):
                    for process in (nannies, *nannies.children(recursive=True)):
                        with suppress(psutil.Error):
                            process.kill()
