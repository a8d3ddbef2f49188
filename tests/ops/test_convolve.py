import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nlcl_fast import ops
from tests.ops.helpers import KernelCalls, assert_close, strided
from tests.targets import reference


def case(pictures, channels, filters, height, width, size):
    """Scaled so that the outputs have a variance of about 1."""
    features, weight = torch.randn(pictures, channels, height, width), torch.randn(filters, channels, size, size)
    return [each.contiguous(memory_format=torch.channels_last) for each in (features, weight / (size * channels**0.5))]


def with_gradients(run, tensors, *geometry, wanted=(True, True)):
    tensors = [each.detach().requires_grad_(want) for each, want in zip(tensors, wanted, strict=True)]
    out = run(ops.convolve, *tensors, *geometry)
    upstream = torch.arange(out.numel()).view(out.shape).sin().to(out.dtype)
    return out, *torch.autograd.grad(out, [each for each in tensors if each.requires_grad], upstream)


def assert_matches_float64(cpp, tensors, *geometry, wanted=(True, True)):
    exact = with_gradients(reference, [each.double() for each in tensors], *geometry, wanted=wanted)
    for got, expected in zip(with_gradients(cpp, tensors, *geometry, wanted=wanted), exact, strict=True):
        scale = expected.abs().max().item() if expected.numel() else 0
        torch.testing.assert_close(got.double(), expected, rtol=0, atol=2e-5 * scale)


@pytest.mark.parametrize("threads", [1, 2, 6])
@pytest.mark.parametrize(
    ("shape", "padding"),
    [
        pytest.param((0, 16, 16, 4, 4, 3), 1, id="no pictures"),
        pytest.param((1, 16, 16, 1, 1, 3), 1, id="one place"),
        pytest.param((3, 32, 48, 7, 7, 2), 0, id="small tiles of 2"),
        pytest.param((23, 16, 32, 15, 15, 2), 0, id="large tiles of 2, in several chunks"),
        pytest.param((5, 128, 112, 3, 3, 3), 1, id="small tiles of 3, shared out by panels"),
        pytest.param((7, 32, 16, 32, 31, 3), 1, id="large tiles of 3, shared out by pictures"),
    ],
)
def test_parity(cpp, shape, padding, threads):
    torch.set_num_threads(threads)
    assert_matches_float64(cpp, case(*shape), padding)


@given(st.integers(3, 14), st.integers(3, 14), st.sampled_from([(2, 1), (3, 1), (3, 2)]), st.integers(0, 3))
def test_any_sides_and_padding(cpp, height, width, size_and_stride, padding):
    size, stride = size_and_stride
    assert_matches_float64(cpp, case(2, 16, 16, height, width, size), padding, stride)


@pytest.mark.parametrize("wanted", [(True, False), (False, True)])
def test_one_gradient_of_strided_inputs(cpp, wanted):
    assert_matches_float64(cpp, [strided(each) for each in case(30, 16, 32, 9, 9, 3)], 1, wanted=wanted)


def test_nan_stays_in_its_picture(cpp):
    features, weight = case(3, 16, 16, 5, 5, 3)
    features[1] = torch.nan
    for result in with_gradients(cpp, (features, weight), 1)[:2]:
        assert result[::2].isfinite().all()


def test_second_derivatives(cpp):
    tensors = [each.requires_grad_() for each in case(2, 16, 16, 4, 4, 3)]

    def curvature(run):
        gradients = torch.autograd.grad(run(ops.convolve, *tensors, 1).sin().mean(), tensors, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in gradients), tensors)

    assert_close(*[torch.cat([each.flatten() for each in curvature(run)]) for run in (cpp, reference)])


@pytest.mark.usefixtures("cpp")
def test_auto_takes_the_kernel_only_where_it_suits():
    def kernels(features, weight):
        with KernelCalls() as seen:
            ops.convolve(features, weight, 1)
        return len(seen.calls)

    features, weight = case(2, 16, 16, 4, 4, 3)
    assert kernels(features, weight) == 1
    assert kernels(features.contiguous(), weight) == kernels(features.bfloat16(), weight.bfloat16()) == 0
    assert [kernels(*case(2, *shape)) for shape in [(3, 16, 4, 4, 3), (16, 16, 4, 4, 1), (16, 16, 2, 2, 3)]] == [0] * 3
    with torch.autocast("cpu", torch.bfloat16):
        assert ops.convolve(features, weight).dtype is torch.bfloat16


def test_schemas_and_fake_outputs_are_right(cpp):
    with KernelCalls() as seen:
        with_gradients(cpp, case(2, 16, 32, 5, 4, 2), 1)
    assert len(seen.calls) == 2
    for registered, args in seen.calls:
        torch.library.opcheck(registered, args, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((1, 16, 16, 2, 9, 3), "does not fit"), ((1, 16, 8, 4, 4, 3), "multiple of 16"), ((1, 16, 16, 4, 4, 1), "1 × 1")],
)
def test_refusals(cpp, shape, cause):
    with pytest.raises(ValueError, match=cause):
        cpp(ops.convolve, *case(*shape))
