"""Without a GPU, Triton kernels run in the interpreter. With one, the same tests run on it and are marked `gpu`."""

import sys

import pytest
import torch
from hypothesis import settings

from tests.interpreter import use_interpreter
from tests.targets import KERNELS, REFERENCE

if not torch.cuda.is_available():
    use_interpreter()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=KERNELS, scope="session")
def kernel(request):
    """Each way to run an op, other than the CPU reference that they are all compared with."""
    return request.param.or_skip()


@pytest.fixture(params=[REFERENCE, *KERNELS], scope="session")
def target(request):
    """Each way to run an op."""
    return request.param.or_skip()


@pytest.fixture(params=KERNELS[:3], scope="session")
def cpp(request):
    """Each instruction set, for an op that has no Triton kernel."""
    return request.param.or_skip()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=[torch.float32, torch.float16, torch.bfloat16], ids=str)
def dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _settings_restored():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    if native := sys.modules.get("nlcl_fast._native"):
        native.use_isa(native.supported_isas()[-1])
