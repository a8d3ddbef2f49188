"""The ways to run an op: a backend, a device and, for C++, an instruction set."""

from dataclasses import dataclass

import pytest
import torch
from torch.utils._pytree import tree_map_only

from nlcl_fast.ops import backend_status


@dataclass(frozen=True)
class Target:
    backend: str
    device: str = "cpu"
    isa: str | None = None

    @property
    def interpreted(self):
        """The interpreter takes milliseconds for each program, so it gets fewer and smaller cases."""
        return self.backend == "triton" and self.device == "cpu"

    def or_skip(self):
        if self.device == "cuda" and not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
        if self.backend != "reference" and (status := backend_status()[self.backend]).device_type != self.device:
            pytest.skip(status.reason)
        if self.isa:
            from nlcl_fast import _native

            if self.isa not in _native.supported_isas():
                pytest.skip(f"this processor has no {self.isa}")
        return self

    def __call__(self, op, *args, **options):
        """Run on this target, from CPU tensors and back to them. Strides and gradients survive the trip."""
        if self.isa:
            from nlcl_fast import _native

            _native.use_isa(self.isa)
        args, options = tree_map_only(torch.Tensor, self._move, (args, options))
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, op(*args, **options, backend=self.backend))

    def _move(self, tensor):
        if self.device == "cpu" or 0 in tensor.stride():
            return tensor.to(self.device)
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=self.device).copy_(tensor)


reference = Target("reference")
REFERENCE = pytest.param(reference, id="reference")
KERNELS = [
    *[pytest.param(Target("cpp", isa=isa), id=isa) for isa in ("portable", "avx2", "avx512")],
    pytest.param(Target("triton"), id="interpreter"),
    pytest.param(Target("triton", "cuda"), id="triton", marks=pytest.mark.gpu),
    pytest.param(Target("reference", "cuda"), id="cuda-reference", marks=pytest.mark.gpu),
]
