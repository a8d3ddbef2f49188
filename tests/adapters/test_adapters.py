import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from nlcl_fast import ReplayLoader, ReservoirSampler
from nlcl_fast.adapters.mammoth import Buffer
from nlcl_fast.adapters.records import RecordMemory
from nlcl_fast.errors import InputError


def test_the_loader_adds_earlier_samples_and_survives_steps_in_place():
    ids = torch.arange(22)
    loader = ReplayLoader(DataLoader(TensorDataset(ids.float(), ids % 3, ids), 4), ReservoirSampler(50), replay=6)
    sizes = []
    for step, (x, y, numbers) in enumerate(loader):
        torch.testing.assert_close((x, y), (numbers.float(), numbers % 3))
        assert numbers[: loader.fresh].tolist() == ids[4 * step : 4 * step + 4].tolist()
        assert (numbers[loader.fresh :] < 4 * step).all()
        sizes.append(len(x.zero_()))
    assert (sizes, len(loader), len(loader.sampler)) == ([4, 8, 10, 10, 10, 8], 6, 22)
    with pytest.raises(TypeError, match="starts with x and y"):
        next(iter(ReplayLoader([{"x": ids}], ReservoirSampler())))


def test_records_are_chosen_by_their_pictures_and_come_back_whole(tmp_path):
    for colour in range(3):
        Image.fromarray(np.tile(255 * np.eye(3, dtype=np.uint8)[colour], (4, 4, 1))).save(tmp_path / f"{colour}.png")
    records = [{"file_name": f"{n % 3}.png", "label": n // 3 % 3, "true_label": None, "klass": n} for n in range(36)]
    memory = RecordMemory(nn.Identity(), 6, tmp_path, lambda picture: torch.tensor(picture.getpixel((0, 0))) / 50)
    for first in range(0, 36, 5):
        assert memory.online_update_memory(records[first : first + 5]) is None
    kept = memory.memory_list
    assert sorted((record["label"], record["file_name"]) for record in kept) == [
        (n // 2, f"{n // 2}.png") for n in range(6)
    ]
    assert all(record is records[record["klass"]] for record in kept)
    with pytest.raises(InputError, match=r"gone\.png"):
        memory.online_update_memory([records[0], {"file_name": "gone.png", "label": 0}])
    assert memory.memory_list == kept


def filled(size=12, **options):
    buffer = Buffer(size, **options)
    for ids in torch.arange(40).split(8):
        buffer.add_data(examples=ids.float()[:, None], labels=ids % 4, logits=ids[:, None] * 2.0, true_labels=ids)
    return buffer


def test_mammoths_getters():
    buffer = filled(sample_selection_strategy="balanced")
    assert (len(buffer), buffer.is_full(), buffer.is_empty(), buffer.num_seen_examples) == (12, True, False, 40)
    slots, plain, x, y, logits, ids = buffer.get_data(
        99, lambda sample: -sample, return_index=True, return_not_aug=True
    )
    assert sorted(slots.tolist()) == list(range(12))
    torch.testing.assert_close((plain[:, 0], -x, y, logits), (ids.float(), buffer.examples[slots], ids % 4, 2 * plain))
    assert set(buffer.get_data(99, mask_task_out=1, cpt=2)[1].tolist()) == {0, 1}
    assert buffer.get_balanced_data(8)[1].bincount().tolist() == [2] * 4
    torch.testing.assert_close(buffer.get_data(5, force_indexes=[3, 1]), buffer.get_data_by_index([3, 1]))

    buffer.logits[2] = -1
    assert buffer.to("cpu").get_all_data()[2][2] == -1
    assert not hasattr(buffer, "task_labels")
    buffer.sample_selection_fn.update(slots, y)
    buffer.empty()
    buffer.add_data(torch.ones(2, 5))
    assert [tensor.shape for tensor in buffer.get_data(3)] == [(2, 5)]


def test_a_loaded_mammoth_buffer_remembers_how_much_it_has_seen():
    original, loaded = filled(), Buffer(12)
    fields = original.serialize()
    for name, values in fields.items():
        setattr(loaded, name, values)
    loaded.attributes, loaded.num_seen_examples = list(fields), 1_000_000
    torch.testing.assert_close(loaded.get_all_data(), original.get_all_data())
    ids = torch.arange(100, 200)
    loaded.add_data(ids.float()[:, None], ids % 4, ids[:, None] * 2.0, true_labels=ids)
    assert loaded.true_labels.max() < 40


def test_a_mammoth_buffer_that_scores():
    buffer = Buffer(3, sample_selection_strategy="ntd", model=nn.Identity())
    buffer.add_data(torch.eye(3).repeat(3, 1), torch.arange(9) // 3)
    assert torch.equal(buffer.examples.argmax(1), buffer.labels)
    with pytest.raises(ValueError, match="needs model="):
        Buffer(3, sample_selection_strategy="ntd")


@pytest.mark.parametrize("strategy", ["abs", "prs", "plausible", "rainbow", "greedy"])
def test_assigning_the_fields_alone_loses_nothing(strategy):
    original, loaded = (
        make(12, sample_selection_strategy=strategy, model=nn.Linear(1, 4)) for make in (filled, Buffer)
    )
    for name, values in original.serialize().items():
        setattr(loaded, name, values)
    assert len(loaded) == len(original) >= 10
    torch.testing.assert_close(loaded.get_all_data(), original.get_all_data())
