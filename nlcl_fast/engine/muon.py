"""Muon (Jordan et al., 2024): momentum whose update to each weight matrix is made nearly orthogonal."""

from collections import defaultdict
from functools import partial

import torch
from torch import Tensor, nn

from nlcl_fast.branches import together
from nlcl_fast.engine.optimisers import Optimiser, in_memory_order, sgd_update

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_BLOCK = 64
"""A linear layer is orthogonalised this many outputs at a time. Whole, that would be most of an MLP's step."""


def _factor(gram: Tensor) -> Tensor:
    """What one iteration multiplies a matrix by, given its Gram matrix."""
    a, b, c = _NEWTON_SCHULZ
    factor = gram.baddbmm(gram, gram, beta=b, alpha=c)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor


def _double_factor(gram: Tensor) -> Tensor:
    """That of two iterations, which halves the products with the wide matrix. More would be unstable in bfloat16."""
    first = _factor(gram)
    return _factor(first @ gram @ first) @ first


def _grams(stacks: list[Tensor]) -> Tensor:
    return torch.cat([stack @ stack.mT for stack in stacks])


def _times(factors: Tensor, stacks: list[Tensor]) -> list[Tensor]:
    return [own @ stack for own, stack in zip(factors.split([len(stack) for stack in stacks]), stacks, strict=True)]


def orthogonalise(*stacks: Tensor) -> list[Tensor]:
    """Push each matrix's singular values toward 1, by four Newton-Schulz iterations.

    The matrices of all stacks have the same shorter side, so that the work on their Gram matrices is one batch.
    """
    tall = [stack.shape[1] > stack.shape[2] for stack in stacks]
    wide = [stack.mT if turn else stack for stack, turn in zip(stacks, tall, strict=True)]
    grams = _grams(wide)
    scales = (grams.diagonal(dim1=1, dim2=2).sum(1) + 1e-14).rsqrt()[:, None, None]
    wide = _times(_double_factor(grams * scales.square()) * scales, wide)
    wide = _times(_double_factor(_grams(wide)), wide)
    return [stack.mT if turn else stack for stack, turn in zip(wide, tall, strict=True)]


def _as_matrix(weight: Tensor) -> Tensor:
    """Outputs × the rest, as a view. The order of the columns does not affect the update."""
    return in_memory_order(weight, weight).view(weight.shape[0], -1)


class _Stack:
    """Weights of one shape, and the averages of their gradients."""

    def __init__(self, weights: list[nn.Parameter]) -> None:
        rows, columns = len(weights[0]), weights[0][0].numel()
        in_blocks = weights[0].dim() == 2 and rows % _BLOCK == 0 and columns >= _BLOCK
        self.weights, self.block = weights, (_BLOCK if in_blocks else rows, columns)
        self.averages = weights[0].new_zeros(len(weights), rows, columns)

    def advance(self, momentum: float, dtype: torch.dtype) -> Tensor:
        """Take in the gradients. Returns Nesterov's directions, up to a factor that orthogonalising removes."""
        directions = torch.empty_like(self.averages, dtype=dtype)
        for weight, average, direction in zip(self.weights, self.averages, directions, strict=True):
            # A layer that this step did not reach has no gradient.
            gradient = _as_matrix(torch.zeros_like(weight) if weight.grad is None else weight.grad)
            average.lerp_(gradient, 1 - momentum)
            torch.add(average, gradient, alpha=1 / momentum - 1, out=direction)
        return directions.view(-1, *self.block)

    def updates(self, blocks: Tensor) -> Tensor:
        return blocks.contiguous().view_as(self.averages).to(self.averages.dtype)


class Muon(Optimiser):
    """Weights whose shorter sides match are one family, and are updated together. It takes convolutions too.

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
        self._stacks = [_Stack(group) for group in by_shape.values()]
        by_side = defaultdict(list)
        for stack in self._stacks:
            by_side[min(stack.block)].append(stack)
        self._families = list(by_side.values())

    @torch.no_grad()
    def step(self) -> None:
        together(*[partial(self._update, family) for family in reversed(self._families)])

    def _update(self, family: list[_Stack]) -> None:
        results = orthogonalise(*[stack.advance(self._momentum, self._dtype) for stack in family])
        updates = [update for stack, blocks in zip(family, results, strict=True) for update in stack.updates(blocks)]
        matrices = [_as_matrix(weight) for stack in family for weight in stack.weights]
        sgd_update(matrices, updates, [], self._lr, self._weight_decay)

    def state_dict(self) -> dict[int, Tensor]:
        return {position: stack.averages for position, stack in enumerate(self._stacks)}


def split_hidden(model: nn.Module) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """The weights that suit Muon, and the other trained parameters.

    Muon takes every convolution but the first or, where there are none, every linear layer but the last.
    """
    convolutions = [module.weight for module in model.modules() if isinstance(module, nn.Conv2d)]
    linears = [module.weight for module in model.modules() if isinstance(module, nn.Linear)]
    hidden = set(convolutions[1:] if convolutions else linears[:-1])
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [p for p in parameters if p in hidden], [p for p in parameters if p not in hidden]
