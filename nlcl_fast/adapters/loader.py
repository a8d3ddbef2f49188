"""Replay for a plain DataLoader."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from nlcl_fast.ops.checks import check_count
from nlcl_fast.samplers import Sampler


class ReplayLoader:
    """Yields each batch of `loader` followed by samples from `sampler`, in the same tensors.

    A batch is offered to the sampler when the next is asked for, which is after your step on it.

    Args:
        loader: Any iterable of `(x, y)` batches. Further tensors, such as ids, are stored and replayed too.
        sampler: Any of ours.
        replay: How many samples to add. By default, as many as the batch has.

    Attributes:
        fresh: How many leading rows of the last batch came from the loader.
    """

    def __init__(self, loader: Iterable[Sequence[Any]], sampler: Sampler, replay: int | None = None) -> None:
        if replay is not None:
            check_count("replay", replay)
        self.loader, self.sampler, self._replay, self.fresh = loader, sampler, replay, 0

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        for batch in self.loader:
            if not isinstance(batch, list | tuple) or len(batch) < 2 or not all(isinstance(t, Tensor) for t in batch):
                raise TypeError("each batch of the loader must be a tuple or list of tensors that starts with x and y")
            x, y, *rest = batch
            extras, self.fresh = {f"field{at}": values for at, values in enumerate(rest, 2)}, len(x)
            # Always copies, so that a step which works in place cannot change what is stored.
            if self.sampler:
                drawn = self.sampler.sample(len(x) if self._replay is None else self._replay, *extras)
                yield tuple(torch.cat([new, old.to(new.device)]) for new, old in zip(batch, drawn, strict=True))
            else:
                yield tuple(values.clone() for values in batch)
            self.sampler.update(x, y, **extras)
