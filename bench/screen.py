"""Accuracy / memory purity on generated streams, on one core each. DATA_ROOT names the data's folder.

    python -m bench.screen drift sift "sift flatten=0" "sift drift.SURPRISE=1e9" gdumb

The first argument names streams or groups of them, with semicolons between. Each other one is a method and its
settings. A name with a dot is a constant of one of sift's modules.
"""

import argparse
import time
from ast import literal_eval
from contextlib import ExitStack
from itertools import pairwise
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np
import torch

from bench.streams import make_stream, source
from nlcl_fast import Learner
from nlcl_fast.engine.allocator import keep_freed_memory

_FEATURES = "cifar10 features"
_DIGITS, _PHOTOS = {"model": "mlp", "memory": 300}, {"model": "compact", "memory": 400}
GROUPS = {
    "drift": {
        "by label": (_DIGITS, "mnist", 12_000, {}),
        "by class": (_DIGITS, "mnist", 12_000, {"cut": "true"}),
        "blurry": (_DIGITS, "mnist", 12_000, {"blur": 0.1, "noise": 0.6}),
        "bursts": (_DIGITS, "mnist", 12_000, {"blur": 0.1, "bursts": True}),
    },
    "long": {
        "long": (_DIGITS, "mnist", 56_000, {}),
        "long, 60% wrong": (_DIGITS, "mnist", 56_000, {"noise": 0.6}),
        "long asym": (_DIGITS, "mnist", 56_000, {"confusions": True}),
    },
    "odd": {
        "long tail": (_DIGITS, "mnist", 12_000, {"cut": None, "rarest": 0.02}),
        "changing noise": (_DIGITS, "mnist", 12_000, {"noise": (0.1, 0.7, 0.3), "cut": None}),
        "junk": (_DIGITS, "mnist", 12_000, {"blur": 0.1, "noise": 0.2, "junk": 0.25}),
        "asym": (_DIGITS, "mnist", 12_000, {"confusions": True}),
        "two classes": (_DIGITS, "mnist", 4000, {"cut": None, "noise": 0.3, "classes": [4, 9]}),
        "clean": (_DIGITS, "mnist", 12_000, {"noise": 0}),
    },
    "swaps": {
        "digits, swaps": (_DIGITS, "mnist", 12_000, {"blur": 0.1, "swaps": True}),
        "features, swaps": ({}, _FEATURES, 40_000, {"blur": 0.1, "swaps": True}),
        "photos, swaps": (_PHOTOS, "cifar10", 32_000, {"blur": 0.1, "swaps": True}),
        "photos, cycle": (_PHOTOS, "cifar10", 32_000, {"blur": 0.1, "cycle": True}),
    },
    "short": {
        "short by label": (_DIGITS, "mnist", 2000, {}),
        "short by class": (_DIGITS, "mnist", 2000, {"cut": "true"}),
        "short, compact": (_PHOTOS, "mnist", 2000, {}),
    },
    "features": {
        "features by label": ({}, _FEATURES, 40_000, {}),
        "features by class": ({}, _FEATURES, 40_000, {"cut": "true"}),
        "100 classes": ({"memory": 2000}, "cifar100-part features", 16_000, {"blur": 0.1}),
        "before going quiet": ({}, _FEATURES, 46_000, {"cut": None}),
        "a million": ({}, _FEATURES, 1_000_000, {"cut": None, "quiet": 3}),
    },
    "photos": {
        "photos, blurry": (_PHOTOS, "cifar10", 32_000, {"blur": 0.1}),
        "photos by class": (_PHOTOS, "cifar10", 32_000, {"cut": "true"}),
        "photos, large memory": (_PHOTOS | {"memory": 4800}, "cifar10", 32_000, {}),
    },
}
STREAMS = {name: stream for group in GROUPS.values() for name, stream in group.items()}


def learn(name, contender, seed):
    """The accuracy, the memory's purity and the seconds."""
    (options, data, count, shape), (method, *assignments) = STREAMS[name], contender.split()
    settings = {key: literal_eval(value) for key, value in (text.split("=") for text in assignments)}
    stream, start = make_stream(seed, data, count, **shape), time.perf_counter()
    with ExitStack() as patches:
        for key in [key for key in settings if "." in key]:
            patches.enter_context(patch(f"nlcl_fast.methods.sift.{key.lstrip('.')}", settings.pop(key)))
        learner = Learner(seed=seed, method=method, classes=np.unique(stream.given), **options | settings)
        for first, end in pairwise([0, *stream.task_ends]):
            for part in np.array_split(np.arange(first, end), 1 + (end - first) // 4096):
                learner.observe(stream.x[stream.rows[part]], stream.given[part])
            if end == len(stream.rows) or "task boundaries" in learner._core.method_type.privileges:
                learner.end_task()
    seconds, (x, y), held = time.perf_counter() - start, stream.validation, list(learner.remembered())
    return 100 * np.mean(learner.predict(x) == y), 100 * np.mean(stream.given[held] == stream.truth[held]), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("streams", help=f"the groups are {', '.join(GROUPS)}")
    parser.add_argument("contenders", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12])
    arguments = parser.parse_args()
    names = [name for part in arguments.streams.split(";") for name in GROUPS.get(part, [part])]

    keep_freed_memory()
    torch.set_num_threads(1)
    for name in names:
        source(STREAMS[name][1])  # Once, for all workers.
    print(f"| | {' | '.join(names)} | Seconds |\n|{'---|' * (len(names) + 2)}", flush=True)
    with get_context("fork").Pool() as pool:
        rows = {
            contender: [
                [pool.apply_async(learn, (name, contender, seed)) for seed in arguments.seeds] for name in names
            ]
            for contender in arguments.contenders
        }
        for contender, jobs in rows.items():
            means = np.array([[job.get() for job in seeds] for seeds in jobs]).mean(1)
            cells = " | ".join(f"{accuracy:.1f} / {purity:.0f}" for accuracy, purity, _ in means)
            print(f"| `{contender}` | {cells} | {means[:, 2].sum():.0f} |", flush=True)


if __name__ == "__main__":
    main()
