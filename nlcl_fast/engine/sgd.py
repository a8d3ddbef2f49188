"""SGD that a captured step can be steered with."""

import math

import torch
from torch import nn


class SGD(torch.optim.SGD):
    """Its learning rate and momentum stay in the same memory, so one graph serves a whole schedule."""

    def __init__(
        self, model: nn.Module, lr: float, momentum: float, weight_decay: float, nesterov: bool = False
    ) -> None:
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._lr = torch.full((), lr, device=parameters[0].device)
        super().__init__(parameters, self._lr, momentum, weight_decay=weight_decay, nesterov=nesterov, fused=True)
        # The fused step cannot start some parameters' momentum later than others'.
        for parameter in parameters if momentum else ():
            self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    def set_lr(self, lr: float) -> None:
        self._lr.fill_(lr)


def forget_momentum(optimiser: torch.optim.Optimizer) -> None:
    """Zero its state in place."""
    for state in optimiser.state.values():
        for tensor in state.values():
            tensor.zero_()


def cosine(progress: float, first: float, last: float) -> float:
    """From `first` to `last`, as `progress` goes from 0 to 1."""
    return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2


def restart_schedule(epoch: int, highest: float, lowest: float) -> float:
    """A cosine that restarts after 1, 2, 4, ... epochs. An epoch of -1 comes before it, at a tenth of the rate."""
    if epoch < 0:
        return highest / 10
    period = 1 << (epoch + 1).bit_length() - 1
    return cosine((epoch + 1 - period) / period, highest, lowest)
