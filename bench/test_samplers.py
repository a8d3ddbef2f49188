"""Full memories, and batches of 16 unless stated."""

from itertools import cycle
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset
from torchvision.transforms import ToTensor

import nlcl_fast
from bench import rivals
from nlcl_fast import NTDSampler, ReplayLoader, ReservoirSampler
from nlcl_fast.adapters.mammoth import Buffer
from nlcl_fast.adapters.records import RecordMemory
from nlcl_fast.models import build_model

SECTION = "Samplers and adapters"
pytestmark = pytest.mark.filterwarnings("ignore")


def batches(device, shape=(3, 32, 32), size=16, classes=10, count=40):
    x, y = torch.randn(count, size, *shape, device=device), torch.randint(classes, (count, size), device=device)
    return list(zip(x, y, strict=True))


def feeding(update, stream):
    """Offers the whole stream, and returns a call that offers one more batch."""
    for batch in stream:
        update(*batch)
    endless = cycle(stream)
    return lambda: update(*next(endless))


def experiences(stream):
    from avalanche.benchmarks.utils import _make_taskaware_classification_dataset as dataset

    parts = [dataset(TensorDataset(x.cpu(), y.cpu()), targets=y.tolist(), task_labels=0) for x, y in stream]
    return [(None, SimpleNamespace(dataset=part)) for part in parts]


@pytest.mark.parametrize("balanced", [True, False])
def test_beside_avalanches_buffers(race, device, balanced):
    from avalanche.training.storage_policy import ClassBalancedBuffer, ReservoirSamplingBuffer

    from nlcl_fast.adapters.avalanche import SamplerPolicy

    stream, buffer_type = batches(device), ClassBalancedBuffer if balanced else ReservoirSamplingBuffer
    rival = {f"Avalanche's `{buffer_type.__name__}`": feeding(buffer_type(500).post_adapt, experiences(stream))}
    name = "balanced" if balanced else "reservoir"
    race(
        f"`ReservoirSampler.update`, {name}, 500 pictures",
        feeding(ReservoirSampler(500, balanced=balanced).update, stream),
        rival,
    )
    race(
        f"`SamplerPolicy`, {name}, 500 pictures",
        feeding(SamplerPolicy(500, name).post_adapt, experiences(stream)),
        rival,
    )


@pytest.mark.parametrize(
    ("capacity", "batch", "classes"),
    [(500, 16, 10), (1_000_000, 16, 10), (1_000_000, 16, 10_000), (1_000_000, 16_384, 10_000)],
)
def test_cost_by_capacity(race, device, capacity, batch, classes):
    sampler = ReservoirSampler(capacity, balanced=True)
    sampler.update(*batches(device, (16,), capacity, classes, 1)[0])
    case = f"{batch:,} with {capacity:,} vectors of {classes:,} classes"
    race(
        f"`ReservoirSampler.update`, balanced, {case}", feeding(sampler.update, batches(device, (16,), batch, classes))
    )
    race(f"`sample`, {case}", lambda: sampler.sample(batch))


@pytest.mark.parametrize("model_name", ["mlp", "compact", "resnet18"])
def test_ntd_update(race, device, model_name):
    model, stream = build_model(model_name, (3, 32, 32), 10, 0).to(device), batches(device, count=4)
    others = {"a per-sample loop": feeding(rivals.ListMemory(model, 48).update, stream)}
    race(f"`NTDSampler.update`, {model_name}", feeding(NTDSampler(model, 48).update, stream), others)
    if device.type == "cuda":
        race(
            f"`NTDSampler.update`, {model_name}, graphed", feeding(NTDSampler(model, 48, graph=True).update, stream * 3)
        )


@pytest.mark.parametrize(
    "name", ["NLOCL", "Plausible", "Greedy", "PRS", "MIR", "PuriDivER", "Rainbow", "ABS", "SPR", "CNLL"]
)
def test_other_samplers(race, device, name):
    model = [] if name in ("Greedy", "PRS") else [build_model("mlp", (3, 32, 32), 10, 0).to(device)]
    sampler, stream = getattr(nlcl_fast, f"{name}Sampler")(*model, 500), batches(device, count=4)
    sampler.update(*batches(device, size=500, count=1)[0])
    race(f"`{name}Sampler.update`{', mlp' * len(model)}, 500 pictures", feeding(sampler.update, stream))


def test_replay_steps(race, device):
    stream, ours, plain = batches(device), Buffer(500, device), rivals.SlotLoop(500)

    def stepping(buffer):
        return feeding(lambda x, y: (buffer.add_data(x, y), buffer.get_data(16)), stream)

    def joined(*batch):
        plain.add_data(*batch)
        return [torch.cat(pair) for pair in zip(batch, plain.get_data(16), strict=True)]

    race("Mammoth's `add_data` and `get_data`", stepping(ours), {"a per-sample loop": stepping(plain)})
    loader = iter(ReplayLoader(cycle(stream), ReservoirSampler(500)))
    race(
        "A batch of `ReplayLoader`",
        feeding(lambda *_: next(loader), stream),
        {"a per-sample loop": feeding(joined, stream)},
    )


def test_records(race, device, tmp_path):
    Image.effect_noise((32, 32), 50).convert("RGB").save(tmp_path / "one.png")
    model = build_model("compact", (3, 32, 32), 10, 0).to(device)
    stream, plain = (
        [([{"file_name": "one.png", "label": at % 10} for at in range(16)],)] * 4,
        rivals.ListMemory(model, 48),
    )

    def plain_update(records):
        x = torch.stack([ToTensor()(Image.open(tmp_path / record["file_name"])) for record in records])
        plain.update(x.to(device), torch.tensor([record["label"] for record in records], device=device))

    ours = RecordMemory(model, 48, tmp_path, ToTensor()).online_update_memory
    race("`RecordMemory`, compact", feeding(ours, stream), {"a per-sample loop": feeding(plain_update, stream)})
