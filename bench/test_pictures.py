"""From stored uint8 to a float32 network input. Drawing the random parameters is timed too."""

import pytest
import torch

from bench import rivals
from nlcl_fast import ops
from nlcl_fast.data.styles import PHOTOS

pytestmark = [
    pytest.mark.parametrize(("rows", "side"), [(16, 32), (96, 32), (16, 224)]),
    pytest.mark.parametrize("backend", ["auto", "reference", "torchvision"]),
]
NORMALISED = {"mean": PHOTOS.mean, "std": PHOTOS.std}


@pytest.fixture
def memory(device, rows, side):
    slots = torch.randint(256, (200, 3, side, side), dtype=torch.uint8, device=device)
    return slots, torch.randperm(200, device=device)[:rows]


def test_augment(timed, device, memory, rows, side, backend):
    (slots, index), transform = memory, rivals.jitter()

    def call():
        if backend == "torchvision":
            return rivals.per_sample(transform, slots[index])
        return ops.augment(slots, PHOTOS.jitter.draw(rows, device), index=index, **NORMALISED, backend=backend)

    timed(f"`augment`, {rows} of {side}²", backend, call)


def test_auto_augment(timed, device, memory, rows, side, backend):
    (slots, index), transform = memory, rivals.strong_view(side)

    def call():
        if backend == "torchvision":
            return rivals.per_sample(transform, slots[index])
        programs = torch.cat([ops.draw_crops(rows, side, device), ops.draw_cifar10_policy(rows, side, side, device)], 1)
        edited = ops.auto_augment(slots, programs, index=index, backend=backend)
        return ops.views(edited, ops.still_plans(device), **NORMALISED, backend=backend)

    timed(f"crop, `auto_augment` and normalise, {rows} of {side}²", backend, call)


def test_views(timed, device, memory, rows, side, backend):
    pictures = memory[0][:rows] / 255

    def call():
        if backend == "torchvision":
            return rivals.five_views(pictures)
        return ops.views(pictures, ops.five_crops(side, side, device), channels_last=False, backend=backend)

    timed(f"five `views`, {rows} of {side}²", backend, call)
