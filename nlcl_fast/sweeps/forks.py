"""A server that has imported all that a run needs, and forks a fresh process for each in milliseconds."""

import multiprocessing
import os
from multiprocessing import forkserver
from multiprocessing.context import ForkServerContext


def start() -> ForkServerContext:
    """This returns at once and imports nothing heavy, so the caller's own imports overlap the server's."""
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # The usual check would leave a fork without CUDA.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["nlcl_fast.sweeps.local", "torchvision.datasets", "sklearn.datasets", "pandas"])
    forkserver.ensure_running()
    return context
