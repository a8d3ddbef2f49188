"""Maximally interfered retrieval: replay the samples that the coming step would harm most."""

from collections.abc import Callable
from typing import Unpack

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from nlcl_fast.engine import Stash
from nlcl_fast.ops.checks import check_count
from nlcl_fast.samplers.memory import Placement
from nlcl_fast.samplers.peers import local_model
from nlcl_fast.samplers.reservoir import ReservoirSampler
from nlcl_fast.samplers.scoring import Scorer, Transform, as_it_is


def most_interfered(
    count: int,
    losses: Callable[[], Tensor],
    trial_loss: Callable[[], Tensor],
    model: nn.Module,
    stash: Stash,
    lr: float,
) -> Tensor:
    """The positions of the `losses` that rise most under one SGD step down `trial_loss`. The step is then undone."""
    before = losses()
    stash.take()
    try:
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        with torch.enable_grad():
            gradients = torch.autograd.grad(trial_loss(), parameters, materialize_grads=True)
        torch._foreach_add_([parameter.data for parameter in parameters], gradients, alpha=-lr)
        return (losses() - before).topk(count).indices
    finally:
        stash.put_back()


class MIRSampler(ReservoirSampler):
    """A reservoir that can also `retrieve` the samples most at risk from a batch.

    Args:
        model: Any module that maps a batch to `[batch, classes]` logits.
        capacity: The most samples to hold.
        lr: The size of the trial step.
        candidates: How many random samples are compared.
        transform: From a stored batch to the model's input.
    """

    def __init__(
        self,
        model: nn.Module,
        capacity: int = 500,
        *,
        lr: float = 0.1,
        candidates: int = 50,
        transform: Transform | None = None,
        **placement: Unpack[Placement],
    ) -> None:
        check_count("candidates", candidates, 1)
        super().__init__(capacity, **placement)
        self._scorer, self._lr, self._candidates = Scorer(model, transform, as_it_is), lr, candidates
        self.model, self._transform = model, transform

    def _default_device(self, x: Tensor) -> torch.device:
        return self._scorer.device(x)

    def retrieve(self, x: Tensor, y: Tensor, count: int, *extras: str) -> tuple[Tensor, ...]:
        """As `sample`, but those whose loss a step on `x` and `y` would raise most.

        The weights are changed and put back, so call it ahead of your forward pass.
        """
        check_count("count", count)
        drawn = self.sample(max(count, self._candidates), *extras)
        model, device = local_model(self.model), self._scorer.device(x)

        @torch.no_grad()
        def losses() -> Tensor:
            return cross_entropy(self._scorer(drawn[0])[0].float(), drawn[1].long(), reduction="none")

        def trial_loss() -> Tensor:
            inputs = self._transform(x.to(device)) if self._transform else x.to(device)
            return cross_entropy(model(inputs).float(), y.to(device).long())

        chosen = most_interfered(min(count, len(drawn[0])), losses, trial_loss, model, Stash(model), self._lr)
        return tuple(column[chosen] for column in drawn)
