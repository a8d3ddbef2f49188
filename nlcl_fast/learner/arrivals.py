"""Samples that have arrived but do not yet fill a batch, and what users call the samples that are kept."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence

import torch
from torch import Tensor


class Waiting:
    """A queue of samples and their class indices."""

    def __init__(self) -> None:
        self._parts: list[Tensor] = []
        self.labels: list[int] = []

    def __len__(self) -> int:
        return len(self.labels)

    @torch.inference_mode(False)
    def add(self, samples: Tensor, labels: Sequence[int]) -> None:
        """The samples are copied, since the caller may reuse their memory."""
        self._parts.append(samples.clone(memory_format=torch.contiguous_format))
        self.labels += labels

    @property
    def samples(self) -> Tensor:
        if len(self._parts) > 1:
            self._parts = [torch.cat([part.to(self._parts[-1].device) for part in self._parts])]
        return self._parts[0]

    def take(self) -> tuple[Tensor, list[int]]:
        batch = self.samples, self.labels
        self._parts, self.labels = [], []
        return batch


class Names:
    """By position in the stream. A sample without a name goes by its position."""

    def __init__(self, names: dict[int, str] | None = None, sources: Sequence[int] = ()) -> None:
        self.by_position = names or {}
        self.sources = list(sources)
        """The position at which each file or folder began."""
        self._crowded_at = 4096

    def items(self, positions: Iterable[int]) -> dict[int, str | int]:
        """For rising positions. A name that an earlier source also has gets its own source's number."""
        items: dict[int, str | int] = {}
        owners: dict[str | int, int] = {}
        for position in positions:
            name, source = self.by_position.get(position, position), bisect_right(self.sources, position)
            items[position] = name if owners.setdefault(name, source) == source else f"{name} (source {source})"
        return items

    @property
    def crowded(self) -> bool:
        return len(self.by_position) > self._crowded_at

    def keep(self, positions: Collection[int], since: int) -> None:
        """Forget all but `positions`, and those from `since` on."""
        kept = set(positions)
        self.by_position = {at: name for at, name in self.by_position.items() if at >= since or at in kept}
        self._crowded_at = 2 * len(self.by_position) + 4096
