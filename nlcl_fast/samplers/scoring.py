"""Runs a user's model on views of stored samples, and leaves both as they were."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Unpack

import torch
from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.engine import Graphed, evaluating
from nlcl_fast.engine.graph import CudaRecorder
from nlcl_fast.engine.winograd import quicker_convolutions
from nlcl_fast.ops.checks import MAX_CHANNELS
from nlcl_fast.samplers.base import Sampler
from nlcl_fast.samplers.memory import Placement
from nlcl_fast.samplers.peers import Peers, local_model

Transform = Callable[[Tensor], Tensor]
Views = Callable[[Tensor], Tensor | Sequence[Tensor]] | Sequence[Transform]

SCORED_AT_ONCE = 32


def in_parts(view_logits: Transform, samples: Tensor, size: int = SCORED_AT_ONCE) -> Tensor:
    """`view_logits` a few samples at a time, so that peak memory does not follow the batch."""
    if len(samples) <= size:
        return view_logits(samples)
    return torch.cat([view_logits(part).clone() for part in samples.split(size)], 1)


def as_it_is(inputs: Tensor) -> Tensor:
    return inputs[None]


def is_picture(inputs: Tensor) -> bool:
    shaped = inputs.dim() == 4 and inputs.shape[1] <= MAX_CHANNELS and min(inputs.shape[2:]) > MAX_CHANNELS
    return shaped and (inputs.is_floating_point() or inputs.dtype is torch.uint8)


def picture_views(inputs: Tensor, plans: Tensor) -> Tensor:
    """In the dtype and the memory format of the inputs, since a model may call view() on them."""
    channels_last = not inputs.is_contiguous() and inputs.is_contiguous(memory_format=torch.channels_last)
    if inputs.dtype is torch.uint8:
        return ops.views(inputs, plans, std=1 / 255, channels_last=channels_last).round().byte()
    return ops.views(inputs, plans, channels_last=channels_last)


def _check_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")


def unwrapped(model: nn.Module) -> nn.Module:
    """Neither parallel nor compiled, so that hooks run."""
    _check_module(model)
    return getattr(local := local_model(model), "_orig_mod", local)


class Scorer:
    """Maps stored samples to logits of shape `[views, samples, classes]`."""

    def __init__(
        self, model: nn.Module, transform: Transform | None, views: Views, graph: bool = False, shared: bool = False
    ) -> None:
        _check_module(model)
        self._model, self._transform, self._views, self._peers = local_model(model), transform, views, Peers(shared)
        self._run: Transform = self._view_logits
        if graph and (device := self.device(torch.empty(0))).type == "cuda":
            self._run = Graphed(self._view_logits, CudaRecorder(device))

    def device(self, samples: Tensor) -> torch.device:
        """The model's or, if it has no tensors, the samples'."""
        return next(chain(self._model.parameters(), self._model.buffers()), samples).device

    def __call__(self, samples: Tensor) -> Tensor:
        # The copy protects stored samples from a transform, view or model that works in place.
        return self._peers.share_out(self._run, samples.to(self.device(samples), copy=True)).to(samples.device)

    def _view_logits(self, samples: Tensor) -> Tensor:
        inputs = self._transform(samples) if self._transform else samples
        made = self._views(inputs) if callable(self._views) else [view(inputs) for view in self._views]
        views = made if isinstance(made, Tensor) else torch.stack(list(made))
        if views.dim() < 2 or views.shape[1] != len(samples):
            raise ValueError(f"views must give [views, {len(samples)}, ...] for this batch, not {list(views.shape)}")

        # The caller's autocast still applies. Casts cached here would have no gradient when training reused them.
        kind = views.device.type
        autocast = torch.autocast(kind, enabled=torch.is_autocast_enabled(kind), cache_enabled=False)
        with evaluating(self._model), autocast, quicker_convolutions(self._model, views):
            logits = self._model(views.flatten(0, 1))
        if not isinstance(logits, Tensor) or logits.shape[:-1] != (views.shape[0] * views.shape[1],):
            found = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise ValueError(f"the model must return logits of shape [batch, classes], not {found}")
        return logits.unflatten(0, views.shape[:2])


class ScoringSampler(Sampler):
    """One that runs a model: in evaluation mode, and leaving it as it was found."""

    def __init__(
        self,
        model: nn.Module,
        capacity: int | None,
        transform: Transform | None,
        views: Views,
        graph: bool = False,
        **placement: Unpack[Placement],
    ) -> None:
        super().__init__(capacity, **placement)
        self.model, self._scorer = model, Scorer(model, transform, views, graph, placement.get("distributed", True))

    def _default_device(self, x: Tensor) -> torch.device:
        return self._scorer.device(x)
