import pytest
import torch
from torch import nn

from nlcl_fast.models import MODELS, build_model
from nlcl_fast.models.cosines import fix_first_convolution


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 32, 32), (3, 67, 45)])
def test_any_picture_gives_logits(name, shape):
    assert build_model(name, shape, 7, 0)(torch.randn(2, *shape)).shape == (2, 7)


@pytest.mark.parametrize(
    ("name", "shape", "classes", "parameters"),
    [
        ("mlp", (1, 28, 28), 10, 785 * 512 + 513 * 512 + 513 * 10),
        ("resnet18", (3, 224, 224), 1000, 11_689_512),  # As torchvision documents them.
        ("resnet34", (3, 224, 224), 1000, 21_797_672),
    ],
)
def test_sizes(name, shape, classes, parameters):
    assert sum(p.numel() for p in build_model(name, shape, classes, 0).parameters()) == parameters


@pytest.mark.parametrize("side", [8, 24, 28, 32, 40])
def test_compact_sees_every_line_of_a_picture(side):
    pictures = torch.randn(4, 3, side, side, requires_grad=True)
    build_model("compact", (3, side, side), 10, 0).eval()(pictures).sum().backward()
    assert pictures.grad.any((0, 1, 2)).all()
    assert pictures.grad.any((0, 1, 3)).all()


def test_no_gradient_goes_back_to_compacts_first_stage_once_it_is_fixed():
    model = build_model("compact", (3, 32, 32), 10, 0)
    fix_first_convolution(model)
    pictures = torch.randn(2, 3, 32, 32)
    assert [model[:depth](pictures).requires_grad for depth in (3, 4)] == [False, True]


def test_resnet32_has_32_layers():
    model = build_model("resnet32", (3, 32, 32), 10, 0)
    assert sum(isinstance(m, nn.Linear) or getattr(m, "kernel_size", None) == (3, 3) for m in model.modules()) == 32


def test_the_ntd_variant_normalises_unbiased_logits():
    *_, classifier, norm = build_model("resnet18-ntd", (3, 32, 32), 10, 0)
    assert classifier.bias is None
    assert (type(norm), norm.eps) == (nn.BatchNorm1d, 1e-6)


def test_the_seed_fixes_the_weights_and_nothing_else():
    state = torch.get_rng_state()
    first, again, other = (next(build_model("mlp", (1, 4, 4), 2, seed).parameters()) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_fixed_first_layer_holds_the_cosine_transform_with_both_signs():
    model = build_model("resnet18", (3, 8, 8), 10, 0)
    fix_first_convolution(model)
    filters = next(model.parameters()).flatten(1)
    waves = filters[:54:2]
    torch.testing.assert_close(waves @ waves.T, torch.eye(27))
    torch.testing.assert_close(filters[1:54:2], -waves)
    torch.testing.assert_close(waves[0], torch.full((27,), 27**-0.5))


def test_ntd_networks_start_from_hes_weights():
    *_, last = (layer for layer in build_model("resnet32-ntd", (3, 8, 8), 4, 0).parameters() if layer.dim() == 4)
    assert last.std().item() == pytest.approx((2 / (64 * 3 * 3)) ** 0.5, rel=0.02)
