"""Reading 1,024 JPEG photographs into batches of 224 × 224, on all cores."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from nlcl_fast import ops
from nlcl_fast.data.folders import read_class_folders
from nlcl_fast.data.form import Form

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
COUNT = 1024


@pytest.fixture(scope="module", params=[(224, 224), (500, 375), (1024, 768)], ids=str)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("{} × {}".format(*request.param), numbered=False)
    for label, photo in enumerate(load_sample_images().images):
        (folder / str(label)).mkdir()
        Image.fromarray(photo).resize(request.param).save(first := folder / f"{label}/0.jpg", quality=90)
        for number in range(1, COUNT // 2):
            (folder / f"{label}/{number}.jpg").hardlink_to(first)
    return folder


def ours(folder, normalised):
    part, form = read_class_folders(folder), Form(shape=(3, 224, 224), dtype="uint8", resizes=True)
    for _, block, _ in part.samples.read_ahead(np.random.permutation(COUNT), form):
        for batch in block.split(16) if normalised else ():
            ops.augment(batch, ops.still_plans("cpu").expand(len(batch), -1), mean=MEAN, std=STD)


def image_folder(folder, normalised):
    finish = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)] if normalised else [transforms.PILToTensor()]
    transform = transforms.Compose([transforms.Resize(224), transforms.CenterCrop(224), *finish])
    for _ in DataLoader(ImageFolder(folder, transform), 16, True, num_workers=torch.get_num_threads()):
        pass


CONTENDERS = {
    # A learner keeps bytes, and normalises them in the launch that augments them.
    "auto": partial(ours, normalised=False),
    "ours, then normalised": partial(ours, normalised=True),
    "ImageFolder": partial(image_folder, normalised=True),
    "ImageFolder to bytes": partial(image_folder, normalised=False),
}


@pytest.mark.parametrize("contender", CONTENDERS)
def test_jpegs(timed, folder, contender):
    timed(f"{COUNT:,} JPEGs of {folder.name}", contender, lambda: CONTENDERS[contender](folder), slow=True)
