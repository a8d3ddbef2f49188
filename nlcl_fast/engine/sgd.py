"""SGD that a captured step can be steered with."""

import torch
from torch import nn


class NesterovSGD(torch.optim.SGD):
    """Its learning rate and momentum stay in the same memory, so one graph serves a whole schedule."""

    def __init__(self, model: nn.Module, momentum: float, weight_decay: float) -> None:
        self._lr = torch.zeros((), device=next(model.parameters()).device)
        super().__init__(model.parameters(), self._lr, momentum, weight_decay=weight_decay, nesterov=True, fused=True)

    def set_lr(self, lr: float) -> None:
        self._lr.fill_(lr)

    def forget_momentum(self) -> None:
        for state in self.state.values():
            state["momentum_buffer"].zero_()
