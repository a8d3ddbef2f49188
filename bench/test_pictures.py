"""From stored uint8 to a float32 network input. Drawing the random parameters is timed too."""

from functools import partial

import pytest
import torch
from kornia import augmentation as kornia

from bench import rivals
from nlcl_fast import ops
from nlcl_fast.data.styles import PHOTOS

SECTION = "Augmentation"
NORMALISED = {"mean": PHOTOS.mean, "std": PHOTOS.std}
pytestmark = pytest.mark.parametrize(("rows", "side"), [(16, 32), (1001, 32), (16, 224)])


@pytest.fixture
def memory(device, rows, side):
    slots = torch.randint(256, (4 * rows, 3, side, side), dtype=torch.uint8, device=device)
    return slots, torch.randperm(4 * rows, device=device)[:rows]


def test_augment(race, device, memory, rows, side):
    (slots, index), transform = memory, rivals.jitter()
    batched = torch.nn.Sequential(
        kornia.RandomHorizontalFlip(),
        kornia.RandomAffine(11.5, (1 / 8, 1 / 8), (0.94, 1.32), padding_mode="reflection", p=1),
        kornia.ColorJiggle(0.3, 0.4, 0.4),
        kornia.RandomGrayscale(p=0.1),
        kornia.Normalize(PHOTOS.mean, PHOTOS.std),
    )

    def augment(backend="auto"):
        return ops.augment(slots, PHOTOS.jitter.draw(rows, device), index=index, **NORMALISED, backend=backend)

    others = {
        "eager": partial(augment, "reference"),
        "torchvision": lambda: rivals.per_sample(transform, slots[index]),
        "kornia": lambda: batched(slots[index] / 255),
    }
    race(f"`augment`, {rows:,} of {side}²", augment, others)


def test_auto_augment(race, device, memory, rows, side):
    (slots, index), transform = memory, rivals.strong_view(side)

    def strong_view(backend="auto"):
        programs = torch.cat([ops.draw_crops(rows, side, device), ops.draw_cifar10_policy(rows, side, side, device)], 1)
        edited = ops.auto_augment(slots, programs, index=index, backend=backend)
        return ops.views(edited, ops.still_plans(device), **NORMALISED, backend=backend)

    others = {
        "eager": partial(strong_view, "reference"),
        "torchvision": lambda: rivals.per_sample(transform, slots[index]),
    }
    race(f"crop, `auto_augment` and normalise, {rows:,} of {side}²", strong_view, others)


def test_views(race, device, memory, rows, side):
    pictures = memory[0][:rows] / 255
    views = partial(ops.views, pictures, ops.five_crops(side, side, device), channels_last=False)
    others = {"eager": partial(views, backend="reference"), "torchvision": partial(rivals.five_views, pictures)}
    race(f"five `views`, {rows:,} of {side}²", views, others)
