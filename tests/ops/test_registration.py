"""torch.compile and CUDA graphs accept every op."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from nlcl_fast import ops
from tests.ops.calls import NAMES, on_device, typical_calls
from tests.ops.helpers import KernelCalls


def with_gradient(function, args):
    """The result and, where there is one, the first argument's gradient."""
    first = args[0].detach().requires_grad_(args[0].is_floating_point())
    result = function(first, *args[1:])
    differentiable = isinstance(result, torch.Tensor) and result.requires_grad
    return result, differentiable and torch.autograd.grad(result.sum(), first)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_compiles_to_one_graph(device, backend, name):
    op, _ = typical_calls()[name]
    compiler = "aot_eager" if backend == "auto" else "eager"  # A reference has only PyTorch's own gradients.
    compiled = torch.compile(lambda *args: op(*args, backend=backend), backend=compiler, fullgraph=True)
    for rows in 16, 12:  # The second size is traced as a symbol.
        args = on_device(typical_calls(rows=rows)[name][1], device)
        torch.testing.assert_close(with_gradient(compiled, args), with_gradient(op, args), rtol=1e-4, atol=1e-4)


def test_inductor_compiles_around_a_kernel(device):
    if device == "cpu" and not ops.backend_status()["cpp"].device_type:
        pytest.skip("Inductor needs a C++ compiler")

    def loss(logits, targets):
        return ops.soft_label_loss(2 * logits.T, targets.T)

    args = on_device(typical_calls()["soft_label_loss"][1], device)
    torch.testing.assert_close(with_gradient(torch.compile(loss, fullgraph=True), args), with_gradient(loss, args))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
def test_other_tracers_and_transforms(device):
    logits, targets = on_device(typical_calls()["soft_label_loss"][1], device)
    loss, gradients = with_gradient(ops.soft_label_loss, (logits, targets))
    for trace in torch.jit.trace, lambda function, args: make_fx(function)(*args):
        traced = trace(lambda z, t: ops.soft_label_loss(z, t), (-logits, targets))
        torch.testing.assert_close(traced(logits, targets), loss)
    torch.testing.assert_close(torch.func.grad(ops.soft_label_loss)(logits, targets), gradients[0])


def test_layers_can_be_mapped():
    batches, weight = torch.randn(2, 3, 16, 8, 8), torch.randn(16, 16, 3, 3) / 12

    def layers(features):
        return ops.batch_norm(ops.max_pool(ops.convolve(features, weight)), *torch.ones(4, 16))

    torch.testing.assert_close(torch.vmap(layers)(batches)[1], layers(batches[1]))


@pytest.mark.parametrize("name", NAMES)
def test_schemas_and_fake_outputs_are_right(device, name):
    if device not in [status.device_type for status in ops.backend_status().values()]:
        pytest.skip("no kernels run here")
    op, args = typical_calls(torch.bfloat16)[name]
    with KernelCalls() as seen:
        with_gradient(op, on_device(args, device))
    if not seen.calls and device == "cpu":
        pytest.skip("the C++ kernels are not built")
    assert len(seen.calls) == (2 if name == "supcon_loss" else 1)
    for registered, kernel_args in seen.calls:
        torch.library.opcheck(registered, kernel_args, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.parametrize("name", NAMES)
def test_the_reference_reads_no_value(name):
    op, args = typical_calls()[name]
    expected = op(*args)
    torch.testing.assert_close(
        op(*on_device(args, "meta")), torch.utils._pytree.tree_map(lambda t: t.to("meta"), expected)
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_cuda_graph_replays_on_new_values(name):
    op, args = typical_calls()[name]
    static = on_device(args, "cuda")
    op(*static)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = op(*static)
    for _ in range(2):
        fresh = on_device(typical_calls()[name][1], "cuda")
        static[0].copy_(fresh[0])
        graph.replay()
        torch.testing.assert_close(result, op(fresh[0], *static[1:]))
