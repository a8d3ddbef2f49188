import math
from functools import partial

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize
from torch.utils._pytree import tree_leaves

from nlcl_fast import ops
from tests.ops.helpers import TOLERANCE, assert_close, strided
from tests.tape import Tape
from tests.targets import Target, reference

LOSSES = ["supcon", "prototype", "queue"]
# Rows, candidates and width: empty, tiny, odd, several tiles, several parts, and several chunks of the width.
SHAPES = [(0, 5, 8), (1, 1, 1), (37, 19, 7), (131, 70, 32), (9, 700, 16), (20, 33, 300)]


def case(loss, rows, count, width, dtype=torch.float32):
    """An op and its tensors, with some padding, empty candidates and rows without a positive."""
    features, keys, candidates = ((3 * torch.randn(n, width)).to(dtype) for n in (rows, rows, count))
    labels = torch.randint(count, (rows,))
    labels[3::7], keys[3::7], candidates[2::5] = ops.PADDING, 0, 0
    return {
        "supcon": (ops.supcon_loss, [features, labels]),
        "prototype": (ops.prototype_loss, [features, candidates, labels]),
        "queue": (ops.queue_loss, [features, keys, candidates]),
    }[loss]


def with_gradients(run, op, args, temperature=0.2, reduction="none"):
    args = [arg.detach().requires_grad_(arg.is_floating_point()) for arg in args]
    loss = run(op, *args, temperature, reduction=reduction)
    upstream = torch.linspace(-1, 2, loss.numel()).view_as(loss)
    return loss.detach(), *torch.autograd.grad(loss, [arg for arg in args if arg.requires_grad], upstream)


def assert_matches(actual, expected, tolerance):
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, max(tolerance, TOLERANCE[wanted.dtype]))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("loss", LOSSES)
def test_kernels_match_the_reference(kernel, dtype, loss, shape):
    if kernel.interpreted and dtype is not torch.float32 and max(shape[:2]) > 40:
        pytest.skip("too slow for the interpreter")
    op, args = case(loss, *shape, dtype)
    tolerance = 5e-5 if dtype is torch.float32 else 4e-3
    assert_matches(with_gradients(kernel, op, args), with_gradients(reference, op, args), tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize("loss", LOSSES)
def test_enough_pairs_for_the_largest_tiles_of_float32(loss):
    op, args = case(loss, 2051, 2049, 100)
    assert_matches(with_gradients(Target("triton", "cuda"), op, args), with_gradients(reference, op, args), 5e-5)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("loss", LOSSES)
def test_strided_inputs_and_reductions(kernel, loss, reduction):
    op, args = case(loss, 37, 11, 19)
    actual = with_gradients(kernel, op, list(map(strided, args)), reduction=reduction)
    assert_matches(actual, with_gradients(reference, op, args, reduction=reduction), 5e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_temperature_that_would_overflow_a_plain_sum(kernel, loss):
    op, args = case(loss, 70, 200, 4)
    assert_matches(with_gradients(kernel, op, args, 0.005), with_gradients(reference, op, args, 0.005), 5e-3)


@pytest.mark.parametrize("loss", LOSSES)
def test_gradcheck(loss):
    op, args = case(loss, 6, 2, 3, torch.float64)
    # A row of zeros is a special value, so a small change to it is no small change.
    args = [(arg + (arg == 0)).requires_grad_() if arg.is_floating_point() else arg for arg in args]
    assert torch.autograd.gradcheck(op, args)
    assert torch.autograd.gradgradcheck(op, args)


@pytest.mark.parametrize("loss", LOSSES)
def test_second_derivatives(kernel, loss):
    op, (features, *others) = case(loss, 12, 4, 5)

    def curvature(run):
        (gradient,) = torch.autograd.grad(run(op, features.requires_grad_(), *others), features, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), features)

    assert_matches(curvature(kernel), curvature(reference), 1e-4)


def test_values_agree_with_pytorch_metric_learning(target):
    library = pytest.importorskip("pytorch_metric_learning.losses")
    features, labels = torch.randn(40, 12), torch.randint(14, (40,))
    assert_close(target(ops.supcon_loss, features, labels, 0.07), library.SupConLoss(0.07)(features, labels))
    softmax = library.NormalizedSoftmaxLoss(14, 12, 0.07)
    assert_close(target(ops.prototype_loss, features, softmax.W.T, labels, 0.07), softmax(features, labels))


def test_values_agree_with_lightly(target):
    library = pytest.importorskip("lightly.loss")
    first, second = torch.randn(2, 20, 12)
    pairs = target(ops.supcon_loss, torch.cat([first, second]), torch.arange(20).repeat(2), 0.3)
    assert_close(pairs, library.NTXentLoss(0.3)(first, second))
    with_bank = library.NTXentLoss(0.3, (50, 12))
    assert_close(target(ops.queue_loss, first, second, with_bank.memory_bank.bank, 0.3), with_bank(first, second))


def test_anchors_with_no_positive(target):
    features = torch.eye(3)[[0, 0, 1, 2]]
    assert target(ops.supcon_loss, features, torch.tensor([0, 0, 1, 2]), 1).item() == pytest.approx(
        math.log(1 + 2 / math.e)
    )
    for rows in 4, 1:
        loss, gradient = with_gradients(target, ops.supcon_loss, [features[:rows], torch.arange(rows)], 1, "mean")
        assert loss == 0
        assert not gradient.any()


def test_any_integer_but_padding_is_a_label(target):
    features, labels = torch.randn(12, 5), torch.arange(12) % 3
    expected = reference(ops.supcon_loss, features, labels)
    assert_close(target(ops.supcon_loss, features, torch.tensor([-1, 2**40, 0])[labels]), expected)
    padded = torch.cat([features, torch.randn(3, 5)]), torch.cat([labels, torch.full((3,), ops.PADDING)])
    assert_close(target(ops.supcon_loss, *padded), expected)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_half_precision_with_a_row_of_zeros(target, loss, half, autocast):
    features, labels = torch.randn(8, 16).to(half), torch.arange(8) // 2
    features[5] = 0
    op, args = case(loss, 8, 4, 16, half)
    args = [features, *[arg if arg.is_floating_point() else labels for arg in args[1:]]]
    with torch.autocast(target.device, half, enabled=autocast):
        results = with_gradients(target, op, args, 0.07, "mean")
    assert all(result.isfinite().all() for result in results)
    exact = reference(op, *[arg.float() if arg.is_floating_point() else arg for arg in args], 0.07)
    assert results[0].item() == pytest.approx(exact.item(), rel=0.01)


def test_a_zero_prototype_leaves_out_its_class_and_its_rows(target):
    features, prototypes = torch.randn(5, 6), torch.randn(3, 6) * torch.tensor([[1], [0], [1]])
    loss = target(ops.prototype_loss, features, prototypes, torch.tensor([0, 0, 2, 2, 1]), 0.5)
    assert_close(
        loss, cross_entropy(normalize(features[:4]) @ normalize(prototypes[::2]).T / 0.5, torch.arange(4) // 2)
    )
    results = with_gradients(target, ops.prototype_loss, [features, 0 * prototypes, torch.arange(5) % 3], 0.5, "mean")
    assert not any(result.any() for result in results)


def test_empty_slots_take_no_part(target):
    queries, keys, filled = torch.randn(3, 4, 6)
    queue = torch.cat([filled, torch.zeros(6, 6)])
    assert_close(target(ops.queue_loss, queries, keys, queue), reference(ops.queue_loss, queries, keys, filled))
    for nothing in queue[4:], queue[:0]:
        assert_close(target(ops.queue_loss, queries, keys, nothing), torch.zeros(()))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("loss", LOSSES)
def test_nan_is_not_mistaken_for_an_empty_row(target, loss):
    op, args = case(loss, 3, 1, 4)
    args[0][1, 2] = torch.nan
    assert target(op, *args).isnan()


@pytest.mark.parametrize("loss", LOSSES)
def test_no_tensor_is_as_large_as_the_matrix(kernel, loss):
    if kernel.backend == "reference":
        pytest.skip("not a kernel")
    op, args = case(loss, 40, 40, 4)
    with Tape() as tape:
        with_gradients(kernel, op, args)
    sizes = [leaf.numel() for *_, result in tape.entries for leaf in tree_leaves(result) if torch.is_tensor(leaf)]
    assert max(sizes) <= 40 * 4


@pytest.mark.gpu
@pytest.mark.parametrize("loss", LOSSES)
def test_a_large_batch_in_little_memory(loss):
    op, args = case(loss, 16_384, 16_384, 128, torch.bfloat16)
    args = [arg.cuda() for arg in args]

    def run(backend):
        value = op(args[0].requires_grad_(), *args[1:], backend=backend)
        return value.detach(), *torch.autograd.grad(value * 16_384, args[0])

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    fused = run("triton")
    assert torch.cuda.max_memory_allocated() - before < 16_384**2
    assert_matches(fused, run("reference"), 4e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(ops.supcon_loss, torch.ones(2, 3), torch.arange(2), 0), "temperature must be positive"),
        (partial(ops.supcon_loss, torch.ones(2, 3), torch.arange(2), torch.ones(())), "temperature must be a number"),
        (partial(ops.supcon_loss, torch.ones(2, 0), torch.arange(2)), "features must be 1 to 16,384 wide, not 0"),
        (partial(ops.supcon_loss, torch.ones(2, 2, 3), torch.arange(2)), r"must have shape \[rows, width\]"),
        (partial(ops.prototype_loss, torch.ones(2, 3), torch.ones(1, 3), torch.arange(2)), "but found 1"),
        (partial(ops.prototype_loss, torch.ones(2, 3), torch.ones(2, 4), torch.arange(2)), r"\[classes, 3\]"),
        (
            partial(ops.prototype_loss, torch.ones(2, 3), torch.ones(2, 3, device="meta"), torch.arange(2)),
            "cpu and meta",
        ),
        (
            partial(ops.queue_loss, torch.ones(2, 3), torch.ones(1, 3), torch.ones(2, 3)),
            r"keys must have shape \[2, 3\]",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
