"""Noisy Test Debiasing: keep, of each class, the samples whose loss over several views is lowest."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.ops.checks import MAX_CHANNELS
from nlcl_fast.samplers.base import Sampler, check_capacity
from nlcl_fast.samplers.scoring import SCORED_AT_ONCE, Scorer, Transform, Views, in_parts
from nlcl_fast.samplers.store import SlotStore


@dataclass(frozen=True)
class NTDPolicy:
    """NTD's rules for scoring, shared by the sampler and the `ntd` method."""

    view_logits: Callable[[Tensor], Tensor]
    """From stored samples to logits of shape `[views, samples, classes]`."""
    mean_logits: bool
    rescore: bool

    def score(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits = logits.float().mean(0, keepdim=True) if self.mean_logits else logits
        return ops.tta_loss(logits, labels.clamp(min=0)).float()

    def stale(self, offered: int, arriving: int, capacity: int) -> int:
        """How many slots to score again before this batch is admitted: all, ahead of the first eviction."""
        evicts = offered + arriving > capacity
        return min(offered, capacity) if evicts and (self.rescore or offered <= capacity) else 0

    def refresh(self, store: SlotStore, slots: int) -> None:
        for first in range(0, slots, SCORED_AT_ONCE):
            part = slice(first, min(first + SCORED_AT_ONCE, slots))
            store.scores[part] = self.score(self.view_logits(store.columns["samples"][part]), store.labels[part])


def default_views(inputs: Tensor) -> Tensor:
    """Five crops of each picture, resized back. Anything that is not a picture is its own one view."""
    is_picture = inputs.dim() == 4 and inputs.shape[1] <= MAX_CHANNELS and min(inputs.shape[2:]) > MAX_CHANNELS
    if not (is_picture and (inputs.is_floating_point() or inputs.dtype is torch.uint8)):
        return inputs[None]
    plans = ops.five_crops(inputs.shape[2], inputs.shape[3], inputs.device)
    # The memory format stays as it was, since a model may call view() on it.
    channels_last = not inputs.is_contiguous() and inputs.is_contiguous(memory_format=torch.channels_last)
    if inputs.dtype is torch.uint8:
        return ops.views(inputs, plans, std=1 / 255, channels_last=channels_last).round().byte()
    return ops.views(inputs, plans, channels_last=channels_last)


class NTDSampler(Sampler):
    """A class-balanced replay memory that keeps the samples whose labels the model finds most plausible.

    Each arrival is scored by its mean loss over several views. While the memory is over capacity, the highest score of
    the largest class is evicted. The model runs in evaluation mode, and is left as it was found.

    Args:
        model: Any module that maps a batch to `[batch, classes]` logits.
        capacity: The most samples to hold.
        transform: From a stored batch to the model's input, so that uint8 can be stored.
        views: From the model's input to `[views, batch, ...]` or a list of batches; or a list of functions that each
            make one view. By default, five crops of a `[batch, channels, height, width]` picture, resized back.
        mean_logits: Score by the loss of the mean logits, rather than by the mean of the losses.
        rescore: Score the whole memory again at every update, rather than only when it first fills.
        graph: On a GPU, replay the scoring as a CUDA graph. The model's code must then do the same on every call, and
            its weights must only be updated in place.
        device: Where the memory lives. By default, where the model is.
        seed: By default, the one given to `torch.manual_seed`.
    """

    def __init__(
        self,
        model: nn.Module,
        capacity: int = 500,
        *,
        transform: Transform | None = None,
        views: Views | None = None,
        mean_logits: bool = False,
        rescore: bool = False,
        graph: bool = False,
        device: torch.device | str | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(check_capacity(capacity), device, seed)
        self.model = model
        self._scorer = Scorer(model, transform, default_views if views is None else views, graph)
        self._policy = NTDPolicy(self._scorer, mean_logits, rescore)

    def _default_device(self, x: Tensor) -> torch.device:
        return self._scorer.device(x)

    def _admit(self, store: SlotStore, x: Tensor, y: Tensor) -> int:
        logits = in_parts(self._scorer, x)
        labels = self._screen(y, logits.shape[2], store.device)
        scores = self._policy.score(logits, labels)
        self._policy.refresh(store, self._policy.stale(self._offered, len(x), store.capacity))
        store.admit(labels, scores, {"samples": x})
        return len(x)
