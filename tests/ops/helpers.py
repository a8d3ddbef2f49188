import torch
from torch.utils._python_dispatch import TorchDispatchMode

# Rows and classes: empty, tiny, odd, and wide enough to need several blocks or several threads.
SHAPES = [(0, 5), (1, 2), (37, 19), (16, 10), (3, 129), (17, 1000), (5, 10_000)]
TOLERANCE = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def logits_and_labels(rows, classes, dtype=torch.float32):
    return (3 * torch.randn(rows, classes)).to(dtype), torch.randint(classes, (rows,))


def strided(tensor):
    """The same values, with the axes in reverse order in memory and gaps between them."""
    axes = list(reversed(range(tensor.dim())))
    return torch.stack([tensor.permute(axes)] * 2, -1)[..., 0].permute(axes)


def assert_close(actual, expected, tolerance=None):
    tolerance = tolerance or TOLERANCE[expected.dtype]
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def losses_and_gradient(run, op, logits, *args, **options):
    """Per-sample losses, and the gradient of an unevenly weighted sum of them."""
    logits = logits.detach().requires_grad_()
    losses = run(op, logits, *args, reduction="none", **options)
    return losses.detach(), *torch.autograd.grad(losses, logits, torch.linspace(-1, 2, len(losses)))


def assert_all_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted)


class KernelCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        if op.namespace == "nlcl_fast":
            self.calls.append((op, [arg.detach() if isinstance(arg, torch.Tensor) else arg for arg in args]))
        return op(*args, **(kwargs or {}))
