"""SGD and AdamW on PyTorch's fused kernels.

`torch.optim` would import the compiler, which takes a second. On a CPU it would also copy every channels-last weight,
its gradient and its state, at each step.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from nlcl_fast.ops.tensors import channels_last


def in_memory_order(tensor: Tensor, like: Tensor) -> Tensor:
    """A view that is contiguous if `like` is a channels-last weight and `tensor` is laid out as it is."""
    return channels_last(tensor) if tensor.dim() == 4 and not like.is_contiguous() else tensor


def sgd_update(
    weights: list[Tensor],
    gradients: list[Tensor],
    momenta: list[Tensor],
    lr: Tensor,
    weight_decay: float,
    momentum: float = 0.0,
    nesterov: bool = False,
) -> None:
    options: dict[str, Any] = {"weight_decay": weight_decay, "momentum": momentum, "nesterov": nesterov}
    torch._fused_sgd_(weights, gradients, momenta, lr=lr, dampening=0, maximize=False, is_first_step=False, **options)


class Optimiser(ABC):
    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]

    @abstractmethod
    def step(self) -> None: ...

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None


class FusedOptimiser(Optimiser):
    """Its rate and state exist at once and never move, so they can be loaded, and one graph serves a whole schedule."""

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float | Tensor) -> None:
        super().__init__(parameters)
        self.lr = torch.as_tensor(lr, dtype=torch.float32, device=self.parameters[0].device)
        self._state = [self._new_state(parameter) for parameter in self.parameters]

    @abstractmethod
    def _new_state(self, parameter: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def _update(self, weights: list[Tensor], gradients: list[Tensor], *states: list[Tensor]) -> None: ...

    @torch.no_grad()
    def step(self) -> None:
        rows = [
            [in_memory_order(t, p) for t in (p, p.grad, *state.values())]
            for p, state in zip(self.parameters, self._state, strict=True)
            if p.grad is not None
        ]
        if rows:
            self._update(*map(list, zip(*rows, strict=True)))

    def set_lr(self, lr: float) -> None:
        self.lr.fill_(lr)

    def forget_momentum(self) -> None:
        for state in self._state:
            for tensor in state.values():
                tensor.zero_()

    def state_dict(self) -> dict[Any, Any]:
        return {"lr": [self.lr], **dict(enumerate(self._state))}


class SGD(FusedOptimiser):
    def __init__(
        self, model: nn.Module, lr: float, momentum: float, weight_decay: float, nesterov: bool = False
    ) -> None:
        self._options: dict[str, Any] = {"momentum": momentum, "weight_decay": weight_decay, "nesterov": nesterov}
        super().__init__(model.parameters(), lr)

    def _new_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {"momentum_buffer": torch.zeros_like(parameter)} if self._options["momentum"] else {}

    def _update(self, weights: list[Tensor], gradients: list[Tensor], *states: list[Tensor]) -> None:
        sgd_update(weights, gradients, states[0] if states else [], self.lr, **self._options)


class Adam(FusedOptimiser):
    """`decay` is decoupled. A tensor `lr` is read at each step."""

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float | Tensor, decay: float = 0.0) -> None:
        self._options: dict[str, Any] = {"weight_decay": decay, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
        super().__init__(parameters, lr)

    def _new_state(self, parameter: Tensor) -> dict[str, Tensor]:
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        return {"step": parameter.new_zeros(()), **moments}

    def _update(self, weights: list[Tensor], gradients: list[Tensor], *states: list[Tensor]) -> None:
        steps, means, squares = states
        torch._foreach_add_(steps, 1)
        torch._fused_adamw_(
            weights, gradients, means, squares, [], steps, lr=self.lr, amsgrad=False, maximize=False, **self._options
        )
