"""What comes before and after learning: start-up, checkpoints, prediction, the audit and the report."""

import os
import subprocess
import sys
from functools import partial

import pytest
import torch

import nlcl_fast
from nlcl_fast import Learner
from nlcl_fast.learner.snapshot import snapshot
from nlcl_fast.models import build_model
from nlcl_fast.report import write_report
from nlcl_fast.runs.experiment import Experiment

SECTION = "Around learning"


def trained(model, memory):
    learner = Learner(memory, model=model, classes=range(10), batch=128, first_batch=128, replay=1)
    learner.observe(torch.randint(256, (128, 3, 32, 32), dtype=torch.uint8), torch.randint(10, (128,)))
    return learner


def save_durably(tensors, path):
    with path.open("wb") as file:
        torch.save(tensors, file)
        file.flush()
        os.fsync(file.fileno())


def python(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def test_start_up(race):
    race("`nlcl --help`", python("-m", "nlcl_fast", "--help"), with_memory=False)
    race("`nlcl train`, the whole process", python("-m", "nlcl_fast", "train"), with_memory=False)


def test_importing_beside_avalanche(race):
    rivals = {"Avalanche's buffers": python("-c", "import avalanche.training.storage_policy")}
    race("Importing a sampler", python("-c", "from nlcl_fast import NTDSampler"), rivals, with_memory=False)


@pytest.mark.parametrize("model", ["compact", "resnet18"])
def test_checkpoints(race, tmp_path, model):
    learner = trained(model, 128)
    tensors = {name: tensor.clone() for name, tensor in snapshot(learner._core)[1].items()}
    race(
        f"`save`, {model}",
        partial(learner.save, tmp_path / "ours"),
        {
            "`torch.save`": partial(torch.save, tensors, tmp_path / "theirs"),
            "`torch.save` and `fsync`": partial(save_durably, tensors, tmp_path / "synced"),
        },
    )
    race(f"`load`, {model}", partial(Learner.load, tmp_path / "ours"))


@pytest.mark.parametrize(("model", "count"), [("compact", 1), ("compact", 4099), ("resnet18", 257)])
def test_prediction(race, device, model, count):
    learner, network = trained(model, 16), build_model(model, (3, 32, 32), 10, 0).to(device).eval()
    x = torch.randint(256, (count, 3, 32, 32), dtype=torch.uint8)

    @torch.inference_mode()
    def plain():
        return torch.cat([network((part.to(device) / 255 - 0.47) / 0.25).argmax(1) for part in x.split(128)]).cpu()

    race(f"`predict`, {model}, {count:,}", partial(learner.predict, x), {"stock PyTorch": plain})


def test_the_audit_and_the_report(race, tmp_path):
    Experiment.of({}).run(folder=tmp_path)
    race("`audit` of the digits", lambda: list(nlcl_fast.audit(tmp_path)), with_memory=False)
    race("`report` of the digits", partial(write_report, [tmp_path], None, "auto"), with_memory=False)
