"""A moving average of a network, updated in one launch."""

from copy import deepcopy

import torch
from torch import Tensor, nn

_ALIGNMENT = 64  # Elements. cuDNN and oneDNN take slower paths for weights that are not aligned.


def _flatten(model: nn.Module) -> Tensor:
    """Move the model's float32 parameters and buffers into one vector, and return it."""
    tensors = [tensor for tensor in (*model.parameters(), *model.buffers()) if tensor.dtype is torch.float32]
    spans = [-(-tensor.numel() // _ALIGNMENT) * _ALIGNMENT for tensor in tensors]
    flat = tensors[0].new_zeros(sum(spans))
    for tensor, span in zip(tensors, flat.split(spans), strict=True):
        strides = torch.empty_like(tensor, device="meta").stride()  # Its own, unless it is a view with gaps.
        tensor.data = span.as_strided(tensor.shape, strides).copy_(tensor.data)
    return flat


class MovingAverage:
    """`model` trails the student's weights and BatchNorm statistics. It is always in evaluation mode."""

    def __init__(self, student: nn.Module) -> None:
        self.model = deepcopy(student).eval().requires_grad_(False)
        self._student, self._average = _flatten(student), _flatten(self.model)

    @torch.no_grad()
    def update(self, rate: Tensor | float) -> None:
        self._average.lerp_(self._student, rate)

    def state_dict(self) -> dict[str, Tensor]:
        return self.model.state_dict()

    def restart(self) -> None:
        """Become a copy of the student."""
        self._average.copy_(self._student)
