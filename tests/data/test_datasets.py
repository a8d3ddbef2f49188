import pickle
import struct

import numpy as np
import pytest
import torch
from torchvision.datasets import cifar

from nlcl_fast.data.datasets import load_dataset
from nlcl_fast.errors import InputError
from tests.data.helpers import numbered_dataset, samples_of


@pytest.mark.parametrize(("name", "folder"), [("mnist", "MNIST"), ("Fashion_MNIST", "FashionMNIST")])
def test_idx_files(tmp_path, name, folder):
    raw, pixels = tmp_path / folder / "raw", np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)
    raw.mkdir(parents=True)
    for part in "train", "t10k":
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 3, 28, 28) + pixels.tobytes())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 3) + bytes([7, 0, 9]))
    dataset = load_dataset(name, tmp_path)
    assert np.array_equal(samples_of(dataset.train), pixels[:, None])
    assert (dataset.test.labels.tolist(), len(dataset.train.classes)) == ([7, 0, 9], 10)

    (raw / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 3, 28, 28) + bytes(9))
    with pytest.raises(InputError, match="missing or damaged"):
        load_dataset(name, tmp_path)


@pytest.mark.parametrize(("name", "layout"), [("CIFAR-10", cifar.CIFAR10), ("cifar100", cifar.CIFAR100)])
def test_cifar_batches(tmp_path, monkeypatch, name, layout):
    monkeypatch.setattr(cifar, "check_integrity", lambda *_: True)
    folder, pixels = (
        tmp_path / layout.base_folder,
        np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8),
    )
    folder.mkdir()
    for file_name, _ in layout.train_list + layout.test_list:
        (folder / file_name).write_bytes(pickle.dumps({"data": pixels, "labels": [1, 0]}))
    (folder / layout.meta["filename"]).write_bytes(pickle.dumps({layout.meta["key"]: ["owl", "fox"]}))
    dataset = load_dataset(name, tmp_path)
    assert np.array_equal(samples_of(dataset.test), pixels.reshape(2, 3, 32, 32))
    assert dataset.train.classes == ["owl", "fox"]


def test_the_bundled_digits_are_split_without_overlap(tmp_path):
    dataset = load_dataset("digits", tmp_path)
    pictures = torch.cat([samples_of(dataset.train), samples_of(dataset.test)])
    assert (len(dataset.test.labels), len(pictures.unique(dim=0)), pictures.max()) == (359, 1797, 255)


def test_a_holdout_takes_the_same_share_of_each_class():
    dataset = numbered_dataset().holding_out(0.1)
    assert np.bincount(dataset.test.labels).tolist() == [10] * 10
    assert not set(samples_of(dataset.test).flatten().tolist()) & set(samples_of(dataset.train).flatten().tolist())
