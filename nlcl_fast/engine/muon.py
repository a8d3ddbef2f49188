"""Muon (Jordan et al., 2024): momentum whose update to each weight matrix is made nearly orthogonal."""

from collections import defaultdict
from functools import partial

import torch
from torch import Tensor, nn

from nlcl_fast.engine.branches import together
from nlcl_fast.engine.optimisers import Optimiser, in_memory_order, sgd_update

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ROUNDS = 2
_BLOCK = 64
"""A linear layer is orthogonalised this many outputs at a time. Whole, that would be most of an MLP's step."""


def _factor(gram: Tensor) -> Tensor:
    """What one iteration multiplies a matrix by, given its Gram matrix."""
    a, b, c = _NEWTON_SCHULZ
    factor = gram.baddbmm(gram, gram, beta=b, alpha=c)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of each of a batch of matrices toward 1.

    Each round joins two Newton-Schulz iterations on the small Gram matrix, which halves the products with the wide
    one. Joining more would be unstable in bfloat16.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        first = _factor(gram)
        x = _factor(first @ gram @ first) @ first @ x
    return x


def _as_matrix(weight: Tensor) -> Tensor:
    """Outputs × the rest, as a view. The order of the columns does not affect the update."""
    return in_memory_order(weight, weight).view(weight.shape[0], -1)


class Muon(Optimiser):
    """Weights of one shape are updated together. Unlike `torch.optim.Muon`, it takes convolutions.

    `lr` is read at each step, so that one graph serves a whole schedule.
    """

    def __init__(
        self, weights: list[nn.Parameter], lr: Tensor, weight_decay: float, dtype: torch.dtype, momentum: float = 0.95
    ) -> None:
        super().__init__(weights)
        self._lr, self._weight_decay, self._dtype, self._momentum = lr, weight_decay, dtype, momentum
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        self._groups = [
            (group, group[0].new_zeros(len(group), shape[0], shape[1:].numel())) for shape, group in by_shape.items()
        ]

    @torch.no_grad()
    def step(self) -> None:
        largest_first = sorted(self._groups, key=lambda group: -group[1].numel())
        stacks = together(*[partial(self._updates, *group) for group in largest_first])
        if matrices := [_as_matrix(weight) for weights, _ in largest_first for weight in weights]:
            sgd_update(matrices, [update for stack in stacks for update in stack], [], self._lr, self._weight_decay)

    def _updates(self, weights: list[nn.Parameter], averages: Tensor) -> Tensor:
        directions = blocks = torch.empty_like(averages, dtype=self._dtype)
        for weight, average, direction in zip(weights, averages, directions, strict=True):
            # A layer that this step did not reach has no gradient.
            gradient = _as_matrix(torch.zeros_like(weight) if weight.grad is None else weight.grad)
            average.lerp_(gradient, 1 - self._momentum)
            # Nesterov's direction, up to a factor that orthogonalising removes.
            torch.add(average, gradient, alpha=1 / self._momentum - 1, out=direction)
        if weights[0].dim() == 2 and blocks.shape[1] % _BLOCK == 0 and blocks.shape[2] >= _BLOCK:
            blocks = blocks.view(-1, _BLOCK, blocks.shape[2])
        return orthogonalise(blocks).contiguous().view_as(averages).to(averages.dtype)

    def state_dict(self) -> dict[int, Tensor]:
        return {group: average for group, (_, average) in enumerate(self._groups)}


def split_hidden(model: nn.Module) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """The weights that suit Muon, and the other trained parameters.

    Muon takes every convolution but the first or, where there are none, every linear layer but the last.
    """
    convolutions = [module.weight for module in model.modules() if isinstance(module, nn.Conv2d)]
    linears = [module.weight for module in model.modules() if isinstance(module, nn.Linear)]
    hidden = set(convolutions[1:] if convolutions else linears[:-1])
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [p for p in parameters if p in hidden], [p for p in parameters if p not in hidden]
