"""Runs a user's model on views of stored samples, and leaves both as they were."""

from collections.abc import Callable, Sequence
from itertools import chain

import torch
from torch import Tensor, nn

from nlcl_fast.engine import Graphed, evaluating
from nlcl_fast.engine.graph import CudaRecorder

Transform = Callable[[Tensor], Tensor]
Views = Callable[[Tensor], Tensor | Sequence[Tensor]] | Sequence[Transform]

SCORED_AT_ONCE = 32


def in_parts(view_logits: Transform, samples: Tensor, size: int = SCORED_AT_ONCE) -> Tensor:
    """`view_logits` a few samples at a time, so that peak memory does not follow the batch."""
    if len(samples) <= size:
        return view_logits(samples)
    return torch.cat([view_logits(part).clone() for part in samples.split(size)], 1)


class Scorer:
    """Maps stored samples to logits of shape `[views, samples, classes]`."""

    def __init__(self, model: nn.Module, transform: Transform | None, views: Views, graph: bool) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        self._model, self._transform, self._views = model, transform, views
        self._run: Transform = self._view_logits
        if graph and (device := self.device(torch.empty(0))).type == "cuda":
            self._run = Graphed(self._view_logits, CudaRecorder(device))

    def device(self, samples: Tensor) -> torch.device:
        """The model's or, if it has no tensors, the samples'."""
        return next(chain(self._model.parameters(), self._model.buffers()), samples).device

    def __call__(self, samples: Tensor) -> Tensor:
        # The copy protects stored samples from a transform, view or model that works in place.
        return self._run(samples.to(self.device(samples), copy=True)).to(samples.device)

    def _view_logits(self, samples: Tensor) -> Tensor:
        inputs = self._transform(samples) if self._transform else samples
        made = self._views(inputs) if callable(self._views) else [view(inputs) for view in self._views]
        views = made if isinstance(made, Tensor) else torch.stack(list(made))
        if views.dim() < 2 or views.shape[1] != len(samples):
            raise ValueError(f"views must give [views, {len(samples)}, ...] for this batch, not {list(views.shape)}")

        # The caller's autocast still applies. Casts cached here would have no gradient when training reused them.
        kind = views.device.type
        autocast = torch.autocast(kind, enabled=torch.is_autocast_enabled(kind), cache_enabled=False)
        with evaluating(self._model), autocast:
            logits = self._model(views.flatten(0, 1))
        if not isinstance(logits, Tensor) or logits.shape[:-1] != (views.shape[0] * views.shape[1],):
            found = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise ValueError(f"the model must return logits of shape [batch, classes], not {found}")
        return logits.unflatten(0, views.shape[:2])
