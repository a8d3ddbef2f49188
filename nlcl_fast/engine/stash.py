"""A network's weights, put aside."""

import torch
from torch import Tensor, nn


class Stash:
    """A copy of a model's parameters and buffers. Both ways are a few launches, and nothing moves in memory."""

    def __init__(self, model: nn.Module) -> None:
        self._live = [tensor for tensor in model.state_dict().values() if isinstance(tensor, Tensor)]
        self._copies = [tensor.clone() for tensor in self._live]

    def take(self) -> None:
        torch._foreach_copy_(self._copies, self._live)

    def put_back(self) -> None:
        torch._foreach_copy_(self._live, self._copies)

    def state_dict(self) -> dict[int, Tensor]:
        return dict(enumerate(self._copies))
