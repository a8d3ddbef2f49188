import pytest
import torch

from nlcl_fast.branches import branching_from
from nlcl_fast.engine import Engine
from tests.methods.helpers import PAPERS_AND_OURS, QUICK, feed, make_method
from tests.tape import TapeRecorder, fake_streams, treat_cpu_as_device


def two_tasks(name, engine, **options):
    """The second brings a new class."""
    method = make_method(name, engine, classes=5, known=3, **QUICK[name], **options)
    for classes in 3, 4:
        method.know(classes)
        feed(method, 10)
        feed(method, 1, size=3)
        list(method.end_task())
    return method


each_step = pytest.mark.parametrize(
    ("name", "settings"),
    [
        *[pytest.param(name, {}, id=name) for name in QUICK],
        pytest.param("sift", {"warp": 0.1, "adversary": 0.02, "head_start": 0}, id="sift with an adversary"),
        pytest.param("sift", {"turned": 12, "head_start": 0}, id="sift with turns"),
    ],
)


@each_step
def test_a_step_reads_nothing_back_and_replays_exactly(monkeypatch, name, settings):
    """The tape refuses host reads, and a replay would miss any state that a step kept in Python."""
    treat_cpu_as_device(monkeypatch)
    taped, plain = Engine("cpu"), Engine("cpu")
    taped.recorder, plain.recorder = TapeRecorder(), TapeRecorder(captures=False)
    replayed, eager = two_tasks(name, taped, **settings), two_tasks(name, plain, **settings)
    assert taped.recorder.replays >= 9
    torch.testing.assert_close(replayed.state_dict(), eager.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "precision"),
    [*[(name, "float32") for name in (*PAPERS_AND_OURS, "crs+l2r", "ewc")], ("nlocl", "bfloat16")],
)
def test_branches_change_no_result(monkeypatch, name, precision):
    def learned():
        engine = Engine("cpu", precision)
        engine.recorder = TapeRecorder(captures=False)  # So that short batches are padded.
        method = make_method(name, engine, **QUICK[name] | ({"replay": 4} if name == "sift" else {}))
        feed(method, 2, size=7)
        list(method.end_task())
        return method.state_dict()

    in_order = learned()
    fake_streams(monkeypatch)
    with branching_from(torch.cuda.Stream()):
        torch.testing.assert_close(learned(), in_order, rtol=1e-4, atol=1e-4)


@pytest.mark.gpu
@each_step
def test_cuda_graphs_equal_eager_steps(monkeypatch, name, settings):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    plain = Engine("cuda", "float32")
    plain.recorder = TapeRecorder(captures=False)
    graphed, eager = (two_tasks(name, engine, model="mlp", **settings) for engine in (Engine("cuda", "float32"), plain))
    assert len(replays) >= 9
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["sift", "ntd", "crs"])
def test_one_step_a_batch_and_nothing_grows(name):
    method = make_method(
        name, model="mlp", capacity=100, batch=10, **({"epochs": 0} if name == "ntd" else {"replay": 10})
    )
    trained = []
    method.model.register_forward_hook(
        lambda model, inputs, _: trained.append(len(inputs[0])) if model.training else None
    )
    list(method.end_task())
    addresses = [column.data_ptr() for column in method.memory.columns.values()]
    feed(method, 30, size=10)
    assert len(trained) == method.steps_taken == 30
    assert max(trained) == 20
    columns = method.memory.columns.values()
    assert [column.data_ptr() for column in columns] == addresses
    assert not any(column.requires_grad for column in columns)


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize(("classes", "capacity", "size"), [(2, 1, 1), (3, 17, 16), (1000, 5, 7)])
def test_extreme_sizes_stay_finite(device, name, classes, capacity, size):
    method = make_method(
        name,
        Engine(device),
        model="resnet32-ntd" if name in PAPERS_AND_OURS else "compact",
        classes=classes,
        capacity=capacity,
        **QUICK[name],
    )
    feed(method, 3, min(size, method.settings.batch))
    list(method.end_task())
    assert method.predict(torch.zeros(1, 3, 8, 8, dtype=torch.uint8, device=device)).isfinite().all()
    assert method.memory.count() == method.stored
    assert method.stored == method.memory.limit or name not in PAPERS_AND_OURS


@pytest.mark.parametrize("name", QUICK)
def test_the_memory_knows_where_its_samples_came_from(name):
    method = make_method(name, model="mlp", capacity=10, **QUICK[name])
    for positions in torch.arange(40).split(7):
        method.observe(positions.byte()[:, None, None, None].expand(-1, 3, 8, 8), positions % 4)
    list(method.end_task())
    positions = method.positions[: method.stored]
    assert torch.equal(method.samples[: len(positions), 0, 0, 0].long(), positions)
    assert torch.equal(method.memory.labels[: len(positions)], positions % 4)
    assert len(positions.unique()) == len(positions) >= (method.memory.limit > 0)
