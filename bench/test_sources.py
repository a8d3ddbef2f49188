"""Reading a source to its end, on all cores."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from nlcl_fast import ops
from nlcl_fast.data.columns import Columns
from nlcl_fast.data.folders import read_class_folders
from nlcl_fast.data.form import Form
from nlcl_fast.data.sources import open_dataset

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SECTION, COUNT = "Sources", 512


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


@pytest.mark.parametrize("normalised", [True, False])
def test_jpegs(race, folder, normalised):
    """A learner keeps bytes, and normalises them in the launch that augments them."""
    case = f"{COUNT} JPEGs of {folder.name} to 224², {'normalised' if normalised else 'as bytes'}"
    rival = {"`ImageFolder`": partial(image_folder, folder, normalised)}
    race(case, partial(ours, folder, normalised), rival, with_memory=False)


@pytest.mark.parametrize(("count", "width"), [(30_001, 64), (1001, 4096)])
@pytest.mark.parametrize("suffix", ["npz", "csv", "jsonl"])
def test_vectors(race, tmp_path, suffix, count, width):
    rng, path = np.random.default_rng(0), tmp_path / f"data.{suffix}"
    x, y = rng.standard_normal((count, width), np.float32), rng.integers(10, size=count)
    table = pd.DataFrame(x).add_prefix("x").assign(label=y)
    write, name, read = {
        "npz": (partial(np.savez, x=x, y=y), "NumPy", lambda: dict(np.load(path))),
        "csv": (partial(table.to_csv, index=False), "pandas", partial(pd.read_csv, path)),
        "jsonl": (
            partial(table.to_json, orient="records", lines=True),
            "pandas",
            partial(pd.read_json, path, lines=True),
        ),
    }[suffix]
    write(path)

    def stream():
        part = open_dataset(path, Columns()).train
        for _ in part.samples.read_ahead(part.rows, Form(shape=(width,), dtype="float32")):
            pass

    race(f"{count:,} vectors of {width:,} in `.{suffix}`", stream, {f"{name}, all at once": read}, with_memory=False)
