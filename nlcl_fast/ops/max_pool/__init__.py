from torch import Tensor

from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import FLOATS, check
from nlcl_fast.ops.dispatch import NO_TRITON, Op, for_layer
from nlcl_fast.ops.max_pool import reference
from nlcl_fast.ops.tensors import empty_features


def _allocate(features: Tensor) -> Tensor:
    pictures, channels, height, width = features.shape
    return empty_features(features, pictures, channels, height // 2, width // 2)


def _allocate_gradient(features: Tensor, _upstream: Tensor) -> Tensor:
    return empty_features(features, *features.shape)


_op = Op(
    __name__,
    reference.max_pool,
    "Tensor features",
    _allocate,
    allocate_gradient=_allocate_gradient,
    triton_rows=NO_TRITON,
)


def max_pool(features: Tensor, *, backend: Backend = "auto") -> Tensor:
    """The greatest of each 2 × 2 window of `[pictures, channels, height, width]`. The kernel stores no indices."""
    check("features", features, FLOATS, "pictures", "channels", "height", "width")
    if features.shape[2] < 2 or features.shape[3] < 2:
        raise ValueError(f"features must be at least 2 × 2, not {features.shape[2]} × {features.shape[3]}")
    return _op(features, backend=for_layer(backend, features))
