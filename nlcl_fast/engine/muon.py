"""Muon (Jordan et al., 2024): momentum whose update to each weight matrix is made nearly orthogonal."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from nlcl_fast.engine.optimisers import Optimiser, in_memory_order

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


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Push the singular values of each of a batch of matrices toward 1, computing in `dtype`.

    Each round joins two Newton-Schulz iterations on the small Gram matrix, which halves the products with the wide
    one. Joining more would be unstable in bfloat16.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, dtype).mT
    x = (matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-7)).to(dtype)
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
        kept = 1 - self._lr * self._weight_decay
        for weights, average in self._groups:
            # A layer that this step did not reach has no gradient.
            gradients = torch.stack([_as_matrix(torch.zeros_like(w) if w.grad is None else w.grad) for w in weights])
            average.lerp_(gradients, 1 - self._momentum)
            blocks = gradients.lerp_(average, self._momentum)
            if weights[0].dim() == 2 and blocks.shape[1] % _BLOCK == 0 and blocks.shape[2] >= _BLOCK:
                blocks = blocks.view(-1, _BLOCK, blocks.shape[2])
            blocks.copy_(orthogonalise(blocks, self._dtype)).mul_(self._lr)
            matrices = [_as_matrix(weight) for weight in weights]
            torch._foreach_mul_(matrices, kept)
            torch._foreach_sub_(matrices, gradients.unbind())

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
