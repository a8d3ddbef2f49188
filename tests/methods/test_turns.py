import pytest
import torch

from nlcl_fast import Learner
from nlcl_fast.engine import Engine
from nlcl_fast.errors import InputError
from nlcl_fast.methods.sift.turns import WEIGHT, Turns
from nlcl_fast.models import build_model
from tests.methods.helpers import make_method


def turned_by(pictures, copies, step):
    """The logits, and the rows that the model was given."""
    model, given = build_model("compact", pictures.shape[1:], 4, 0), []
    model.register_forward_pre_hook(lambda _, args: given.append(args[0]))
    logits, _ = Turns(model, copies, Engine("cpu", "float32")).forward(pictures, torch.tensor(step))
    return logits, given[0]


@pytest.mark.parametrize(("step", "quarters"), [(0, [1, 2, 3, 1]), (4, [2, 3, 1, 2])])
def test_copies_of_the_first_pictures_take_turns(step, quarters):
    pictures = torch.randn(6, 3, 8, 8)
    logits, given = turned_by(pictures, 4, step)
    copies = [pictures[row].rot90(turn, (1, 2)) for row, turn in enumerate(quarters)]
    assert torch.equal(given, torch.stack([*pictures, *copies]))
    assert logits.shape == (6, 4)


def test_oblong_pictures_are_only_turned_upside_down():
    pictures = torch.randn(2, 3, 8, 12)
    assert torch.equal(turned_by(pictures, 5, 1)[1], torch.cat([pictures, pictures.flip(2, 3)]))


@pytest.mark.parametrize(("width", "ways"), [(8, [0, 1, 2, 3]), (12, [0, 1])])
def test_each_way_up_counts_alike(width, ways):
    turns = Turns(build_model("compact", (3, 8, width), 4, 0), 6, Engine("cpu", "float32"))
    chances = torch.tensor([0.1, 0.2, 0.3, 0.4])
    turns.head.load_state_dict({"0.weight": torch.zeros_like(turns.head[0].weight), "0.bias": chances.log()})
    _, loss = turns.forward(torch.randn(9, 3, 8, width), torch.tensor(0))
    torch.testing.assert_close(loss, -WEIGHT * chances[ways].log().mean())


def test_sift_learns_which_way_is_up_from_random_labels(device):
    method = make_method("sift", Engine(device), turned=8, replay=4)
    pictures = torch.randint(100, (8, 3, 8, 8), dtype=torch.uint8, device=device)
    pictures[:, :, :4] += 150

    def loss():
        with torch.no_grad():
            return method.turns.forward(method.views.inputs(pictures), method.steps)[1]

    before = loss()
    for _ in range(25):
        method.observe(pictures, torch.randint(4, (8,), device=device))
    assert loss() < before / 3


def test_the_task_survives_new_classes_and_saving(tmp_path):
    x, y = torch.randint(256, (80, 3, 8, 8), dtype=torch.uint8), torch.arange(80) // 2
    learner = Learner(20, model="compact", device="cpu", turned=4)
    learner.observe(x[:32], y[:32])
    learner.save(tmp_path / "learner")
    both = learner, Learner.load(tmp_path / "learner", device="cpu")
    for each in both:
        each.observe(x[32:], y[32:])
    torch.testing.assert_close(*[each._core.method.state_dict() for each in both], rtol=0, atol=0)


def test_vectors_cannot_be_turned():
    with pytest.raises(InputError, match="`turned` is for pictures"):
        Learner(turned=4).observe(torch.randn(64, 5), torch.arange(64) % 2)
