"""The user's own module, and backbones from timm."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from nlcl_fast import Learner
from nlcl_fast.errors import InputError
from tests.learner.helpers import assert_same, blobs, colours, quick
from tests.methods.helpers import PAPERS_AND_OURS


class Own(nn.Module):
    """With dropout, a view, a frozen layer and one that is never used."""

    def __init__(self, outputs=3):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 4, 3).requires_grad_(False), nn.Conv2d(4, 4, 3)
        self.unused, self.dropout, self.head = nn.Conv2d(4, 4, 1), nn.Dropout(0.2), nn.Linear(64, outputs)

    def forward(self, x):
        return self.head(self.dropout(self.second(self.first(x)).view(-1, 64)))


@pytest.mark.parametrize("method", PAPERS_AND_OURS)
def test_an_own_module_is_trained_in_place_and_restored_exactly(tmp_path, method):
    (x, y), module = colours(100), Own(5)
    frozen, head = module.first.weight.clone(), module.head.weight.clone()
    learner = quick(method, model=module)
    learner.observe(x[:53], y[:53])
    learner.save(tmp_path / "own")
    restored = Learner.load(tmp_path / "own", model=Own(5), device="cpu")
    for each in learner, restored:
        torch.manual_seed(id(each))
        each.observe(x[53:], y[53:])
        each.end_task()
    assert_same(learner, restored)
    assert torch.equal(module.first.weight, frozen)
    assert not torch.equal(module.head.weight, head)
    assert learner.predict_proba(x).shape == (100, 3)


def test_an_own_module_gets_its_samples_as_they_are(device):
    seen, module = [], nn.Linear(12, 4)
    module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    (x, y, _), learner = blobs(600), Learner(model=module, precision="float32", device=device)
    learner.observe(x, y)
    assert (learner.predict(x) == y).mean() > 0.9
    assert np.array_equal(seen[-1].cpu(), x)


@pytest.mark.parametrize("method", PAPERS_AND_OURS)
def test_an_integer_label_is_that_output_of_an_own_module(method):
    x, y, _ = blobs(64)
    module = nn.Linear(12, 4)
    module.weight.data = torch.linalg.lstsq(torch.from_numpy(x), 9 * torch.eye(4)[y]).solution.T.contiguous()
    learner = quick(method, model=module, pretrained=True)
    learner.observe(x, [[0, 1, 2, "other"][label] for label in y])
    assert learner.classes != [0, 1, 2, "other"]
    assert learner.predict(x).tolist() == [[0, 1, 2, "other"][label] for label in y]


def test_what_an_own_module_cannot_do(tmp_path):
    (x, y), learner = colours(20), quick(model=Own())
    with pytest.raises(InputError, match=r"cannot take samples of shape \[3, 9, 9\]"):
        learner.observe(colours(20, 9)[0], y)
    learner.observe(x, y)
    with pytest.raises(InputError, match="3 outputs, so there is no room for the class 'fourth'"):
        learner.observe(x[:2], [0, "fourth"])
    assert (learner.samples_seen, len(learner.classes)) == (20, 3)

    learner.save(tmp_path / "own")
    with pytest.raises(InputError, match=r"Learner.load\(path, model=module\)"):
        Learner.load(tmp_path / "own")
    with pytest.raises(InputError, match=r"model.0.head.weight has shape \[3, 64\], not \[4, 64\]"):
        Learner.load(tmp_path / "own", model=Own(4))


@pytest.fixture(params=["test_resnet.r160_in1k", "test_vit.r160_in1k"])
def backbone(request, tmp_path):
    """The options for a tiny architecture from timm, with random weights in a file."""
    timm = pytest.importorskip("timm")
    save_file(timm.create_model(request.param).state_dict(), tmp_path / "weights.safetensors")
    return {"model": f"timm/{request.param}", "weights": tmp_path / "weights.safetensors", "size": 32}


@pytest.mark.parametrize("method", PAPERS_AND_OURS)
@pytest.mark.parametrize("frozen", [False, True])
def test_a_backbone_moves_little_or_not_at_all_and_is_stored_whole(tmp_path, backbone, frozen, method):
    x, learner = colours(50)[0], quick(method, frozen=frozen, **backbone)
    before = torch.cat([p.flatten() for p in learner._core.network.given.parameters()])
    learner.observe(x, np.arange(50) // 2)
    learner.end_task()
    moved = (torch.cat([p.flatten() for p in learner._core.network.given.parameters()]) - before).norm() / before.norm()
    assert moved == 0 if frozen else 0 < moved < 0.01
    assert learner._core.method.samples.dim() == (2 if frozen else 4)

    learner.save(tmp_path / "stored")
    backbone["weights"].unlink()
    assert_same(Learner.load(tmp_path / "stored", device="cpu"), learner)


@pytest.mark.parametrize("size", [(32, 32), (300, 200), (180, 400)])
def test_a_backbone_gets_its_own_preprocessing(backbone, size):
    import timm

    core = Learner(**backbone | {"size": None}, precision="float32", device="cpu")._core
    picture = Image.fromarray(colours(1, 5)[0][0]).resize(size, Image.Resampling.BICUBIC)
    form = core.form_for([picture])
    samples = form.conform([picture])
    ours = core.network.views(form, core.network.style_for(form, samples, None)).inputs(samples)[0]
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(core.network.given))(picture)
    assert (ours - theirs).abs().mean() < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "timm/resnet18a1_in1k"}, "did you mean timm/resnet18.a1_in1k"),
        ({"model": "timm/hf-hub:someone/thing"}, "timm has no model"),
        ({"model": "timm/resnet18", "weights": "weights.pth"}, "must be a .safetensors file"),
    ],
)
def test_a_backbone_that_cannot_be_had(options, message):
    pytest.importorskip("timm")
    with pytest.raises(InputError, match=message):
        Learner(**options)


@pytest.mark.parametrize("kind", ["vectors", "pictures", "own", "frozen", "fine-tuned"])
def test_an_exported_predictor_gives_the_same_probabilities(tmp_path, backbone, kind):
    if "vit" in backbone["model"] and kind != "frozen":
        pytest.skip("one backbone is enough")
    options = {"own": {"model": Own(4)}, "frozen": backbone | {"frozen": True}, "fine-tuned": backbone}.get(kind, {})
    x, y = blobs(48, 3)[:2] if kind == "vectors" else colours(48)
    learner = quick(precision="float32", **options)
    learner.observe(x, [f"class {label}" for label in y])
    learner.export(tmp_path / "model.pt2")

    extras = {"classes.json": ""}
    program = torch.export.load(tmp_path / "model.pt2", extra_files=extras)
    assert extras["classes.json"] == str(learner.classes).replace("'", '"')
    assert "nlcl_fast" not in {getattr(node.target, "namespace", None) for node in program.graph.nodes}
    batch = torch.from_numpy(x) if kind == "vectors" else torch.from_numpy(x).permute(0, 3, 1, 2)
    other_sizes = [batch[:3, :, :5], batch[:3].repeat(1, 1, 9, 6)] if "model" in options and kind != "own" else []
    for samples in batch[:1], batch, *other_sizes:
        np.testing.assert_allclose(
            program.module()(samples), learner.predict_proba(samples), atol=0.02 if other_sizes else 1e-5
        )
