import torch
from torch import Tensor

from nlcl_fast.samplers.base import ANY_LABEL, Sampler, check_capacity
from nlcl_fast.samplers.store import SlotStore


class ReservoirSampler(Sampler):
    """A uniform sample of the stream so far: each arrival gets a random score, and the lowest scores stay.

    Args:
        capacity: The most samples to hold.
        balanced: Share the slots evenly among the classes, with a uniform sample of each.
        device: Where the memory lives. By default, where the first batch is.
        seed: By default, the one given to `torch.manual_seed`.
    """

    def __init__(
        self,
        capacity: int = 500,
        *,
        balanced: bool = False,
        device: torch.device | str | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(check_capacity(capacity), device, seed)
        self._balanced = balanced

    def _admit(self, store: SlotStore, x: Tensor, y: Tensor) -> int:
        labels = self._screen(y, ANY_LABEL, store.device)
        scores = torch.rand(len(x), dtype=torch.float32, device=store.device, generator=self._generator(store.device))
        store.admit(labels, scores, {"samples": x}, balanced=self._balanced)
        return len(x)
