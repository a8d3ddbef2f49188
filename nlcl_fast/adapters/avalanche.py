"""A storage policy for Avalanche's ReplayPlugin."""

from collections.abc import Iterator
from typing import Any

import torch
from avalanche.training.storage_policy import ExemplarsBuffer
from torch import Tensor, nn

from nlcl_fast.adapters.strategies import check_strategy, make_sampler, reads_samples
from nlcl_fast.samplers import Sampler

_BATCH = 128


class SamplerPolicy(ExemplarsBuffer):  # type: ignore[misc]
    """Lets a sampler choose what `buffer` holds. That stays a subset of your data sets, with their transforms.

    Args:
        max_size: The same as the plugin's `mem_size`.
        strategy: Which sampler. It scores with the model of Avalanche's strategy, under the data's "eval" transforms.
        options: The sampler's own.
    """

    buffer: Any

    def __init__(self, max_size: int, strategy: str = "plausible", **options: Any) -> None:
        super().__init__(max_size)
        self._strategy, self._options = check_strategy(strategy), options
        self.sampler: Sampler | None = None
        self._ids, self._arrived = torch.zeros(0, dtype=torch.int64), 0
        """The numbers of the samples in `buffer`, counted over all experiences."""

    def post_adapt(self, agent_state: Any, exp: Any) -> None:
        if not len(exp.dataset):
            return
        if self.sampler is None:
            self.sampler = self._new_sampler(getattr(agent_state, "model", None))
        ids = torch.arange(self._arrived, self._arrived + len(exp.dataset))
        for part, (x, y) in zip(ids.split(_BATCH), self._batches(exp.dataset), strict=True):
            self.sampler.update(x, y, ids=part)
        self._arrived += len(ids)
        # In the other order, the empty buffer would strip the task labels.
        self._keep(exp.dataset.concat(self.buffer), torch.cat([ids, self._ids]))

    def resize(self, strategy: Any, new_size: int) -> None:
        self.max_size, earlier = new_size, self.sampler
        if earlier is not None:
            self.sampler = self._new_sampler(getattr(earlier, "model", None))
            x, y, ids = earlier.take(None, "ids")
            self.sampler.refill(x, y, self._arrived, ids=ids)
            self._keep(self.buffer, self._ids)

    def _batches(self, dataset: Any) -> Iterator[tuple[Tensor, Tensor]]:
        if not reads_samples(self._strategy) and hasattr(dataset, "targets"):
            yield from ((torch.empty(len(y), 0), y) for y in torch.tensor(list(dataset.targets)).split(_BATCH))
            return
        unaugmented = dataset.eval()
        for rows in torch.arange(len(dataset)).split(_BATCH):
            x, y, *_ = unaugmented.collate_fn([unaugmented[row] for row in rows.tolist()])
            yield x, y

    def _new_sampler(self, model: nn.Module | None) -> Sampler:
        return make_sampler(self._strategy, self.max_size, model, **self._options)

    def _keep(self, pool: Any, ids: Tensor) -> None:
        assert self.sampler is not None
        kept = torch.isin(ids, self.sampler.column("ids").cpu())
        self.buffer, self._ids = pool.subset(kept.nonzero()[:, 0].tolist()), ids[kept]
