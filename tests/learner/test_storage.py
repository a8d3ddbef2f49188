import json
import pickle
import resource
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from nlcl_fast import Learner
from nlcl_fast.errors import InputError
from nlcl_fast.learner import storage
from nlcl_fast.learner.snapshot import snapshot
from nlcl_fast.runs.checkpoint import Checkpoint
from tests.learner.helpers import assert_same, blobs, colours, quick
from tests.methods.helpers import PAPERS_AND_OURS

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def stored(tmp_path):
    learner = quick()
    learner.observe(*blobs(30)[:2])
    learner.save(tmp_path)
    return tmp_path / "learner.safetensors"


@pytest.mark.parametrize("method", PAPERS_AND_OURS)
@pytest.mark.parametrize("stop", [0, 5, 53])
@pytest.mark.parametrize("kind", ["vectors", "pictures"])
def test_a_loaded_learner_continues_exactly(tmp_path, method, stop, kind):
    x, y = blobs(100)[0] if kind == "vectors" else colours(100)[0], np.arange(100) // 5
    original = quick(method)
    original.observe(x[:stop], y[:stop])
    original.save(tmp_path / "new folder" / "stored")
    copies = Learner.load(tmp_path / "new folder" / "stored", device="cpu"), pickle.loads(pickle.dumps(original))
    for learner in original, *copies:
        learner.observe(x[stop:], y[stop:])
        learner.end_task()
    for copy in copies:
        assert_same(copy, original)


def test_a_learner_from_another_kind_of_device_opens_and_goes_on(stored, device):
    if device == "cuda":
        learner = Learner.load(stored, device="cuda")
        learner.save(stored)
    else:
        header, tensors = storage.read(stored)
        tensors["random.cuda"] = tensors.pop("random.cpu")[:16].clone()
        storage.write(stored, header, tensors)
    learner, (x, y, _) = Learner.load(stored, device="cpu"), blobs(300)
    learner.observe(x, y)
    assert (learner.predict(x) == y).mean() > 0.9


@pytest.mark.parametrize("place", [0, 9, b"checksum", b"options", b"memory.labels", -5000, -1])
def test_one_changed_bit_is_noticed(stored, place):
    """safetensors writes the metadata in any order, so places in it are found by their text."""
    contents = bytearray(stored.read_bytes())
    contents[contents.index(place) if isinstance(place, bytes) else place] ^= 1
    stored.write_bytes(contents)
    with pytest.raises(InputError, match="damaged"):
        Learner.load(stored)


def test_files_that_cannot_be_opened(stored):
    with safe_open(stored, "pt") as file:
        metadata = file.metadata()
    whole = stored.read_bytes()
    for spoil, message in [
        (lambda: stored.write_bytes(whole[:-100]), "is damaged"),
        (lambda: stored.write_bytes(b""), "is damaged"),
        (lambda: torch.save({}, stored), "not a stored learner"),
        (lambda: save_file({"weight": torch.ones(1)}, stored), "not a stored learner"),
        (lambda: save_file({}, stored, metadata | {"version": "2"}), "version 2, .* install a newer one"),
        (stored.unlink, "there is no stored learner"),
    ]:
        spoil()
        with pytest.raises(InputError, match=message):
            Learner.load(stored.parent)


def test_a_full_disk_leaves_the_last_good_file(stored):
    before, learner, limits = stored.read_bytes(), Learner.load(stored), resource.getrlimit(resource.RLIMIT_FSIZE)
    learner.observe(*blobs(30)[:2])
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .*: File too large.*; the earlier file is unchanged"):
            learner.save(stored)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert stored.read_bytes() == before
    assert list(stored.parent.iterdir()) == [stored]


def test_another_kind_of_file_is_never_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="exists and is not a stored learner"):
        quick().save(tmp_path / "notes.txt")
    with pytest.raises(InputError, match="exists and is not an export"):
        quick().export(tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["sift", "sift-pictures", "ntd", "nlocl"])
def test_runs_stored_in_format_1_open_whole(name):
    run = FIXTURES / "format-1" / name
    checkpoint = Checkpoint.read(run)
    assert checkpoint.run.cursor.arrived == 48
    learner, expected = (
        Learner.load(run, device="cpu", precision="float32"),
        json.loads((run / "expected.json").read_text()),
    )
    reopened = snapshot(learner._core)[1]
    torch.testing.assert_close({key: reopened[key] for key in checkpoint.tensors}, checkpoint.tensors, rtol=0, atol=0)
    assert learner.classes == expected["classes"]
    assert learner.remembered() == expected["remembered"]
    np.testing.assert_allclose(
        learner.predict_proba(np.array(expected["samples"])), expected["probabilities"], atol=1e-4
    )
    learner.observe(np.array(expected["samples"]), ["another"] * len(expected["samples"]))
    learner.end_task()
    assert learner.predict_proba(np.array(expected["samples"]))[:, -1].min() > 0


def test_a_file_that_is_replaced_while_it_is_read_is_read_again(tmp_path, monkeypatch):
    path, newer = tmp_path / "learner", tmp_path / "newer"
    for step, target in enumerate([path, newer]):
        storage.write(target, {"step": step}, {"x": torch.full((2,), step)})

    def torn(*_):
        monkeypatch.undo()
        newer.replace(path)
        return "that of a mixture"

    monkeypatch.setattr(storage, "_checksum", torn)
    assert storage.read(path)[0] == {"step": 1}
