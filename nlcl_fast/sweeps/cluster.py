"""Runs jobs on Ray. Their folders must be on a file system that all nodes share."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from nlcl_fast.errors import InputError
from nlcl_fast.runs.streams import Source, open_source
from nlcl_fast.sweeps.jobs import RETRIES, Job


@contextmanager
def _connected(address: str | None) -> Iterator[Any]:
    """Without an address, to an instance of our own that keeps to the loopback interface and reports to nobody."""
    if find_spec("ray") is None:
        raise InputError("Ray is not installed: pip install 'nlcl_fast[ray]'")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Despite its name, this chooses loopback anywhere.
    import ray

    try:
        # Even with the dashboard and usage reports off, the dashboard's process asks cloud metadata services where it
        # is. No option stops that, and tasks do not need the process.
        with patch("ray._private.node.Node.start_api_server"):
            ray.init(address or "local", include_dashboard=False, logging_level="ERROR")
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot reach Ray at {address or 'this machine'}: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _work(job: Job, threads: int, source: Source | None) -> None:
    try:
        job.run(threads, source=source)
    except Exception as error:
        job.note_failure(error)


def run_on_ray(jobs: Sequence[Job], address: str | None, cpus: int, gpus: float | None) -> Generator[Job, None, None]:
    """Yields each job as it ends. Each gets `cpus` and `gpus`, which is by default one if there are any."""
    with _connected(address) as ray:
        resources = ray.cluster_resources()
        gpus = min(resources.get("GPU", 0), 1) if gpus is None else gpus
        if address is None and (cpus > resources["CPU"] or gpus > resources.get("GPU", 0)):
            here = f"{resources['CPU']:g} and {resources.get('GPU', 0):g}"
            raise InputError(f"each run asks for {cpus} CPUs and {gpus:g} GPUs, but this machine has {here}")
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=RETRIES)(_work)

        sources: dict[object, Any] = {}
        running: dict[Any, Job] = {}
        for job in jobs:
            config = job.config
            key = config.data, config.root, config.columns, bool(config.task_lists)
            try:
                # An earlier learner fixes the order of a table's columns, so such a run reads its own.
                if key not in sources and not config.start_from:
                    sources[key] = ray.put(open_source(config, config.columns))
                running[task.remote(job, cpus, None if config.start_from else sources[key])] = job
            except (InputError, OSError) as error:
                job.note_failure(error)
                yield job
        while running:
            (done,), _ = ray.wait(list(running))
            job = running.pop(done)
            try:
                ray.get(done)
            except ray.exceptions.RayError as error:
                job.note_failure(error)
            yield job
