"""Generated streams for choosing sift's settings. Their validation samples come from the training set."""

import os
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import interpolate

from nlcl_fast.data.datasets import DATASETS, load_dataset
from nlcl_fast.data.folders import read_class_folders
from nlcl_fast.data.form import Form
from nlcl_fast.data.tasks import cut_tasks, random_order
from nlcl_fast.engine import Engine
from nlcl_fast.models.pretrained import load_backbone

VALIDATION = 4000
NO_CLASS = -1


class Stream(NamedTuple):
    x: torch.Tensor
    rows: np.ndarray
    """Of `x`, in the order of arrival."""
    given: np.ndarray
    truth: np.ndarray
    task_ends: np.ndarray
    validation: tuple[torch.Tensor, np.ndarray]


@cache
def source(name):
    """Samples and true labels, shuffled. "cifar10 features" are a pretrained ResNet-18's, at 64 pixels."""
    root, (data, _, features) = Path(os.environ["DATA_ROOT"]), name.partition(" ")
    if features:
        (x, y), path = source(data), root / f"{data}-features.npy"
        if not path.exists():
            backbone = load_backbone("timm/resnet18.a1_in1k", (64, 64), True)
            engine = Engine("cpu")
            encode = partial(engine.infer, engine.place(backbone.network).eval())
            mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (backbone.mean, backbone.std))
            parts = [encode(interpolate((part - mean) / std, 64, mode="bilinear")) for part in x.split(64)]
            np.save(path, torch.cat(parts).float().numpy())
        return torch.from_numpy(np.load(path)), y
    part = load_dataset(data, root).train if data in DATASETS else read_class_folders(root / data / "train")
    order, form = np.random.default_rng(0).permutation(len(part.rows)), (1, 28, 28) if data == "mnist" else (3, 32, 32)
    return part.samples.read(part.rows[order], Form(shape=form, dtype="uint8"))[0], part.labels[order]


def make_stream(
    seed, data, count, *, noise=0.4, confusions=False, cut="given", blur=0.0, classes=None, rarest=1.0, junk=0.0,
    quiet=0, bursts=False, swaps=False, cycle=False,
):  # fmt: skip
    """
    Args:
        count: The most arrivals. With `quiet`, samples repeat to reach it.
        noise: A rate, or several that follow one another.
        confusions: Wrong labels are the data set's look-alikes, rather than any other.
        swaps: The classes are paired at random, and a wrong label is that of the partner.
        cycle: The classes are put in a ring at random, and a wrong label is that of the next.
        cut: Whether five tasks are cut by the "given" label, by the "true" one, or not at all.
        classes: Only these.
        rarest: Classes are thinned geometrically, down to this share.
        junk: This share of the samples is scrambled, and labelled at random.
        quiet: This many classes stop after a twentieth of the stream.
        bursts: Each task is sorted by the task of the true class, so that wrong labels come in runs.
    """
    rng, (x, y) = np.random.default_rng(seed), source(data)
    if classes:
        x, y = x[np.isin(y, classes)], np.searchsorted(classes, y[np.isin(y, classes)])
    total = y.max() + 1
    rows, kept = rng.permutation(np.arange(VALIDATION, len(y))), rng.permutation(np.geomspace(1, rarest, total))
    rows = rows[rng.random(len(rows)) < kept[y[rows]]][:count]
    if quiet:
        later = rows[~np.isin(y[rows], rng.permutation(total)[:quiet])]
        rows = np.concatenate([np.resize(rows, count // 20), np.resize(later, count - count // 20)])

    truth, count = y[rows], len(rows)
    wrong = (truth + rng.integers(1, total, count)) % total
    if confusions:
        look_alikes = DATASETS[data.split()[0]][1].confusions
        wrong = np.array([look_alikes.get(label, label) for label in range(total)])[truth]
    if swaps or cycle:
        ring = rng.permutation(total)
        places = np.argsort(ring)[truth]
        wrong = ring[places ^ 1 if swaps else (places + 1) % total]
    rates = np.atleast_1d(noise)[np.arange(count) * np.size(noise) // count]
    given = np.where(rng.random(count) < rates, wrong, truth)
    if junk:
        scrambled, x = rng.random(count) < junk, x.clone()
        values = x.view(len(x), -1)
        values[rows[scrambled]] = values[rows[scrambled]][:, rng.permutation(values.shape[1])]
        given, truth = np.where(scrambled, rng.integers(total, size=count), given), np.where(scrambled, NO_CLASS, truth)

    tasks = [np.arange(count)]
    if cut:
        order = random_order(total, min(5, total), rng)
        tasks = cut_tasks(y[rows] if cut == "true" else given, order, blur, rng)
        if bursts:
            task_of = {label: task for task, labels in enumerate(order) for label in labels}
            tasks = [task[np.argsort([task_of[label] for label in truth[task]], kind="stable")] for task in tasks]
    arrivals, ends = np.concatenate(tasks), np.cumsum([len(task) for task in tasks])
    return Stream(x, rows[arrivals], given[arrivals], truth[arrivals], ends, (x[:VALIDATION], y[:VALIDATION]))
