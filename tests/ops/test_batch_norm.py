import pytest
import torch

from nlcl_fast import ops
from tests.ops.helpers import TOLERANCE, assert_close
from tests.targets import reference


def layer(channels):
    """Running means and variances, weights and biases."""
    return [torch.randn(channels), 0.5 + torch.rand(channels), *torch.randn(2, channels)]


def channels_last(shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype, memory_format=torch.channels_last)


def updating(features, *state, **options):
    """The output, and the running statistics after it."""
    running = [tensor.clone() for tensor in state[:2]]
    return ops.batch_norm(features, *running, *state[2:], **options), *running


def everything(run, features, shortcut, state, upstream, **options):
    """The output, the running statistics and every gradient."""
    features, *parameters = (tensor.clone().requires_grad_() for tensor in (features, *state[2:]))
    skipped = [tensor.clone().requires_grad_() for tensor in shortcut]
    out, *running = run(updating, features, *state[:2], *parameters, shortcut=next(iter(skipped), None), **options)
    return out.detach(), *running, *torch.autograd.grad(out, [features, *skipped, *parameters], upstream.to(out.dtype))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *[(shape, torch.float32) for shape in [(5, 1, 1, 1), (7, 8, 13, 12), (2, 36, 3, 2)]],
        *[((3, 5, 7, 9), half) for half in (torch.float16, torch.bfloat16)],
        ((7, 8, 13, 12), torch.bfloat16),
    ],
    ids=str,
)
@pytest.mark.parametrize(("relu", "shortcuts"), [(False, 0), (True, 0), (True, 1), (False, 1)])
@pytest.mark.parametrize("training", [True, False])
def test_parity(kernel, dtype, shape, relu, shortcuts, training):
    features, upstream, *shortcut = (channels_last(shape, dtype) for _ in range(2 + shortcuts))
    state, options = layer(shape[1]), {"relu": relu, "training": training, "momentum": 0.3, "eps": 0.01}
    exact = [s.double() for s in shortcut], [tensor.double() for tensor in state]
    # Rounding decides which side of ReLU's corner these fall on.
    linear = everything(reference, features.double(), *exact, upstream, **options | {"relu": False})[0]
    upstream[linear.abs() < 4 * torch.finfo(dtype).eps] = 0
    actual = everything(kernel, features, shortcut, state, upstream, **options)
    expected = everything(reference, features.double(), *exact, upstream, **options)
    assert actual[0].dtype == dtype
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got.double(), wanted, 5 * TOLERANCE[got.dtype])


@pytest.mark.parametrize(
    ("side", "real"),
    [
        *[(side, real) for side in (3, 17) for real in ([0, 1, 1, 0, 1], [0, 0, 1, 0, 0], [0] * 5)],
        pytest.param(3, [0, 1, 1] * 44, id="a mask of several tiles"),
    ],
)
def test_parity_with_padding(kernel, side, real):
    features, upstream, shortcut = (channels_last((len(real), 6, side, side)) for _ in range(3))
    args, options = (features, [shortcut], layer(6), upstream), {"relu": True, "training": True}
    options["real"] = torch.tensor(real).bool()
    if kernel.backend == "cpp":
        with pytest.raises(ValueError, match="cannot take a mask"):
            everything(kernel, *args, **options)
    else:
        outcomes = [everything(run, *args, **options) for run in (kernel, reference)]
        torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-4)


def test_a_large_mean_leaves_the_variance_accurate(kernel):
    features = channels_last((16, 4, 16, 16)) + 3000
    *_, variance = kernel(updating, features, *layer(4), training=True, momentum=1.0)
    assert_close(variance, features.double().var((0, 2, 3)).float(), 1e-4)


def test_nan_stays_in_its_channel_and_passes_the_relu(kernel):
    features = channels_last((4, 3, 2, 2))
    features[1, 2, 0, 0] = torch.nan
    out = kernel(ops.batch_norm, features, *layer(3), relu=True, training=True)
    assert out.isnan().float().mean((0, 2, 3)).tolist() == [0, 0, 1]


def test_many_pixels_and_many_channels(kernel):
    if kernel.interpreted:
        pytest.skip("too slow for the interpreter")
    for shape in (20, 16, 32, 32), (2, 700, 3, 2):
        args = channels_last(shape), [channels_last(shape)], layer(shape[1]), channels_last(shape)
        outcomes = [everything(run, *args, training=True) for run in (kernel, reference)]
        torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-3)


def test_features_with_their_channels_second(kernel):
    features, shortcut, upstream = torch.randn(3, 4, 5, 6, 7)
    args = features, [shortcut], layer(5), upstream
    torch.testing.assert_close(
        *[everything(run, *args, training=True) for run in (kernel, reference)], rtol=1e-4, atol=1e-4
    )


def test_the_number_of_threads_changes_nothing(cpp):
    args, results = (channels_last((40, 8, 32, 32)), [], layer(8), channels_last((40, 8, 32, 32))), []
    for threads in 1, 3:
        torch.set_num_threads(threads)
        results.append(everything(cpp, *args, relu=True, training=True))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_parameters_learn_behind_features_that_do_not(kernel):
    features, state = channels_last((4, 3, 2, 2)), layer(3)
    weight = state[2].requires_grad_()
    outputs = [run(ops.batch_norm, features, *state, training=True).mul_(features).sum() for run in (kernel, reference)]
    assert_close(*[torch.autograd.grad(out, weight)[0] for out in outputs])


@pytest.mark.parametrize("training", [True, False])
def test_second_derivatives(kernel, training):
    features, state = channels_last((4, 3, 4, 4)).requires_grad_(), layer(3)

    def curvature(run):
        out = run(
            ops.batch_norm, features, *map(torch.clone, state), shortcut=features / 2, relu=True, training=training
        )
        (gradient,) = torch.autograd.grad(out.pow(3).mean(), features, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), features)

    torch.testing.assert_close(curvature(kernel), curvature(reference))


def test_it_compiles_to_one_graph(device):
    args = [tensor.to(device) for tensor in (channels_last((4, 3, 2, 2)), *layer(3))]
    compiled = torch.compile(updating, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(*args, relu=True, training=True), updating(*args, relu=True, training=True))


@pytest.mark.gpu
def test_small_features_take_the_kernel_only_in_a_graph():
    features, *state = (
        tensor.cuda().requires_grad_(tensor.dim() > 1) for tensor in (channels_last((4, 24, 3, 5)), *layer(24))
    )
    eager = ops.batch_norm(features, *state)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = ops.batch_norm(features, *state)
    graph.replay()
    assert ["Fused" in out.grad_fn.name() for out in (eager, captured)] == [False, True]
    assert_close(captured, eager)


def test_no_pictures_and_refusals(kernel):
    assert kernel(ops.batch_norm, torch.ones(0, 3, 2, 2), *layer(3)).shape == (0, 3, 2, 2)
    with pytest.raises(ValueError, match="more than one value"):
        kernel(ops.batch_norm, torch.ones(1, 3, 1, 1), *layer(3), training=True)
    with pytest.raises(ValueError, match="shortcut must have shape"):
        kernel(ops.batch_norm, torch.ones(2, 3, 2, 2), *layer(3), shortcut=torch.ones(2, 3, 1, 1))
    with pytest.raises(ValueError, match="running_mean must have shape"):
        kernel(ops.batch_norm, torch.ones(2, 3, 2, 2), *layer(4))
