"""Choosing a backend, and refusing bad arguments."""

import subprocess
import sys

import pytest
import torch

from nlcl_fast import ops
from nlcl_fast.ops import checks
from tests.ops.calls import NAMES, on_device, typical_calls

LOGITS, LABELS = torch.zeros(2, 3), torch.tensor([0, 1])
PICTURES, PLANS = torch.zeros(2, 3, 4, 4, dtype=torch.uint8), ops.Jitter().draw(2, "cpu")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.tta_loss(LOGITS, LABELS), r"logits must have shape \[views, samples, classes\], not \[2, 3\]"),
        (lambda: ops.tta_loss(LOGITS[None], LABELS[:1]), r"labels must have shape \[2\], not \[1\]"),
        (lambda: ops.tta_loss(LOGITS[None], LABELS + 2), "labels must lie between 0 and 2, but found 3"),
        (lambda: ops.tta_loss(torch.zeros(1, 99, 3), torch.arange(99) - 1), "but found -1"),
        (lambda: ops.tta_loss(LOGITS[None], LABELS.float()), "labels must have dtype"),
        (lambda: ops.tta_loss(LOGITS[None], [0, 1]), "labels must be a tensor, not list"),
        (lambda: ops.tta_loss(LOGITS[None][:0], LABELS), "at least one view"),
        (lambda: ops.soft_label_loss(LOGITS[:, :0], LOGITS[:, :0]), "at least one class"),
        (lambda: ops.soft_label_loss(LOGITS, LOGITS, reduction="max"), "unknown reduction 'max'"),
        (lambda: ops.soft_label_loss(LOGITS, LOGITS, backend="cuda"), "unknown backend 'cuda'"),
        (lambda: ops.soft_label_loss(LOGITS, LOGITS.to("meta")), "found cpu and meta"),
        (lambda: ops.balanced_evict(LABELS, LOGITS[:, 0], -1), "capacity must be a whole number of at least 0"),
        (lambda: ops.balanced_evict(LABELS, LOGITS[:, 0], 1, ties="age"), "unknown rule for ties"),
        (lambda: ops.augment(PICTURES, PLANS[:1]), "there are 1 plans for 2 pictures"),
        (lambda: ops.augment(PICTURES, PLANS, index=LABELS + 1), "index must lie between 0 and 1, but found 2"),
        (lambda: ops.augment(PICTURES, PLANS, mix=ops.mixup(LABELS + 1, torch.ones(2))), "partners must lie between"),
        (lambda: ops.augment(PICTURES, PLANS, mean=[0, 0]), "mean has 2 values, but the pictures have 3 channels"),
        (lambda: ops.augment(PICTURES, PLANS, std=0), "std must be positive"),
        (lambda: ops.augment(PICTURES, PLANS, size=(1, 5000)), "1 to 4096 pixels a side"),
        (lambda: ops.augment(torch.zeros(2, 32, 32, 3), PLANS), "1 to 4 channels"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("name", NAMES)
def test_inputs_are_left_unchanged(target, name):
    op, args = typical_calls()[name]
    before = [arg.clone() if isinstance(arg, torch.Tensor) else arg for arg in args]
    target(op, *args)
    torch.testing.assert_close(list(args), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", NAMES)
def test_autocast_changes_nothing(target, name):
    op, args = typical_calls()[name]
    with torch.autocast(target.device, torch.bfloat16):
        result = target(op, *args)
    torch.testing.assert_close(result, target(op, *args))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["masked_mse", "tta_loss"])
def test_a_label_that_the_host_cannot_check_gives_nan(target, monkeypatch, name):
    monkeypatch.setattr(checks, "on_host", lambda _: False)
    op, args = typical_calls(rows=3)[name]
    args[1][:2] = torch.tensor([-1, 10**12])
    if target.backend == "cpp":
        with pytest.raises(ValueError, match="out of range"):
            target(op, *args)
    else:
        assert target(op, *args).isnan().tolist() == [True, True, False]


def test_a_named_kernel_never_falls_back(kernel):
    if kernel.backend == "reference":
        pytest.skip("not a kernel")
    with pytest.raises(ValueError, match="cannot take float64"):
        kernel(ops.soft_label_loss, LOGITS.double(), LOGITS)
    with pytest.raises(ValueError, match="not on meta"):
        ops.soft_label_loss(LOGITS.to("meta"), LOGITS.to("meta"), backend=kernel.backend)
    if kernel.backend == "triton":
        with pytest.raises(ValueError, match="more than 16384 rows"):
            kernel(ops.mean_split, torch.zeros(20_000), 1, 1)


def test_auto_keeps_float64():
    assert ops.soft_label_loss(LOGITS.double(), LOGITS.double()).dtype is torch.float64


def test_without_any_kernels_the_reference_runs():
    script = """
import sys
sys.modules["triton"] = sys.modules["nlcl_fast._native"] = None
import torch
from nlcl_fast import ops
print(ops.backend_status(), ops.soft_label_loss(torch.zeros(1, 2), torch.ones(1, 2)))
ops.soft_label_loss(torch.zeros(1, 2), torch.ones(1, 2), backend="cpp")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Triton is not installed" in done.stdout
    assert "tensor(1.3863)" in done.stdout
    assert "the cpp backend is not available: the extension was not built" in done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_gpu_other_than_the_current_one(name):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    op, args = typical_calls()[name]
    with torch.cuda.device(0):
        result = op(*on_device(args, "cuda:1"))
    assert result[0].device.index == 1 if isinstance(result, tuple) else result.device.index == 1
    torch.testing.assert_close(result, op(*args), check_device=False, rtol=1e-4, atol=1e-4)
