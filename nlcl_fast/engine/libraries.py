"""Triton, cuDNN and cuBLAS take over a second to load, which a run can spend on reading its data."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from nlcl_fast import ops
from nlcl_fast.engine.runtime import Engine
from nlcl_fast.ops.tensors import channels_second


@contextmanager
def loading_libraries(engine: Engine) -> Iterator[None]:
    """Meanwhile, on a GPU, call each of them once."""
    with ThreadPoolExecutor(1) as pool:
        if engine.device.type == "cuda":
            ops.backend_status()  # This imports Triton, which two threads must not do at once.
            pool.submit(_call_each, engine)
        yield


def _call_each(engine: Engine) -> None:
    """An error here is dropped, as it will come again at the first step."""
    pictures = channels_second(torch.zeros(64, 8, 8, 64, dtype=engine.dtype, device=engine.device))
    features = torch.conv2d(pictures, pictures[:, :, :3, :3]).flatten(1)
    logits = features @ features.T
    ops.soft_label_loss(logits, logits)
