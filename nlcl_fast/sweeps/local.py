"""Runs jobs on this machine, each in a process of its own, so that a crash takes no other with it."""

import sys
from collections import Counter, deque
from collections.abc import Generator, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import torch

from nlcl_fast.runs.experiment import Stopped
from nlcl_fast.runs.signals import deferred_signals
from nlcl_fast.sweeps import forks
from nlcl_fast.sweeps.jobs import RETRIES, Job

_FAILED, _STOPPED = 3, 4


def _work(job: Job, threads: int) -> None:
    with deferred_signals() as signals:

        def progress(_done: int, _total: int) -> None:
            if signals:
                raise Stopped

        try:
            job.run(threads, progress)
        except Stopped:
            sys.exit(_STOPPED)
        except Exception as error:
            job.note_failure(error)
            sys.exit(_FAILED)


def _on_its_gpu(job: Job, worker: int) -> Job:
    if job.config.device != "auto" or not (gpus := torch.cuda.device_count()):
        return job
    return job._replace(options=job.options | {"device": f"cuda:{worker % gpus}"})


def run_locally(jobs: Sequence[Job], workers: int) -> Generator[Job, None, None]:
    """Yields each job as it ends, well or badly. The workers share the cores and the GPUs."""
    context, threads = forks.start(), max(torch.get_num_threads() // min(workers, len(jobs)), 1)
    waiting, idle, deaths = deque(jobs), list(range(workers)), Counter[object]()
    running: dict[object, tuple[BaseProcess, Job, int]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                job, worker = waiting.popleft(), idle.pop()
                started = context.Process(target=_work, args=(_on_its_gpu(job, worker), threads))
                started.start()
                running[started.sentinel] = started, job, worker
            for sentinel in wait(list(running)):  # type: ignore[arg-type]
                process, job, worker = running.pop(sentinel)
                process.join()
                idle.append(worker)
                if process.exitcode not in (0, _FAILED):
                    deaths[job.folder] += 1
                    if deaths[job.folder] <= RETRIES:
                        waiting.appendleft(job)
                        continue
                    job.note_failure(f"its process died {RETRIES + 1} times, at last with status {process.exitcode}")
                yield job
    finally:
        for process, _, _ in running.values():
            process.terminate()
        for process, _, _ in running.values():
            process.join()
