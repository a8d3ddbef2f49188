"""Self-purified replay's filter: a label is likely to be right if its sample is central among those that share it."""

from typing import Unpack

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from nlcl_fast.ops.checks import check_count
from nlcl_fast.samplers.memory import Placement
from nlcl_fast.samplers.mixtures import upper_beta
from nlcl_fast.samplers.prs import admit_by_quota
from nlcl_fast.samplers.scoring import ScoringSampler, Transform, as_it_is, in_parts
from nlcl_fast.samplers.store import EMPTY, Columns, SlotStore

MAX_FILTERED = 8192
"""The graphs take the square of this."""
_GRAPHS = 5
_SMALL_CLASS = 256
"""Up to this size, all of a class's graphs are one batch."""
_POWER_ITERATIONS = 50


def centrality(graphs: Tensor) -> Tensor:
    """The leading eigenvector of each symmetric matrix with positive entries."""
    vectors = graphs.new_ones(*graphs.shape[:-1], 1)
    for _ in range(_POWER_ITERATIONS):
        vectors = normalize(graphs @ vectors + vectors, dim=-2)  # The shift stops a two-sided graph from oscillating.
    return vectors.squeeze(-1)


def _random_graphs(similarity: Tensor, count: int, generator: torch.Generator) -> Tensor:
    edges = (torch.rand(count, *similarity.shape, device=similarity.device, generator=generator) < similarity).triu(1)
    return torch.where(edges | edges.mT, 1.0, 1e-5)


def clean_chances(features: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
    """Averaged over random graphs, in which classmates are joined with the chance of their cosine similarity."""
    chances = torch.ones(len(labels), dtype=torch.float32, device=labels.device)
    classes, sizes = labels.unique(return_counts=True)
    for label in classes[sizes > 2]:  # Fewer leave no value between the percentiles to fit.
        directions = normalize(features[members := labels == label].float())
        similarity, at_once = directions @ directions.T, _GRAPHS if len(directions) <= _SMALL_CLASS else 1
        ranks = [centrality(_random_graphs(similarity, at_once, generator)) for _ in range(_GRAPHS // at_once)]
        chances[members] = upper_beta(torch.cat(ranks)).mean(0)
    return chances


def admit_central(
    store: SlotStore, labels: Tensor, columns: Columns, generator: torch.Generator, features: Tensor, seen: Tensor
) -> Tensor:
    """Offer each sample with its chance of being clean, to a memory with quotas. Returns which were offered."""
    chances = clean_chances(features, labels, generator)
    offered = store.uniform(len(labels), generator) < chances
    admit_by_quota(store, labels.where(offered, EMPTY), columns, generator, seen, worth=chances)
    return offered


class SPRSampler(ScoringSampler):
    """Keeps samples whose features are central in their class. Give it batches of a few hundred.

    Args:
        model: An encoder: any module that maps a batch to `[batch, width]` features. SPR trains it without labels.
        capacity: The most samples to hold.
        classes: All labels lie below this.
        transform: From a stored batch to the model's input.
    """

    def __init__(
        self,
        model: nn.Module,
        capacity: int = 500,
        *,
        classes: int = 1000,
        transform: Transform | None = None,
        **placement: Unpack[Placement],
    ) -> None:
        check_count("classes", classes, 1)
        super().__init__(model, capacity, transform, as_it_is, **placement)
        self._tallies = {"arrivals": torch.zeros(classes, dtype=torch.int64)}

    def _admit(self, store: SlotStore, y: Tensor, columns: Columns) -> Tensor:
        if len(y) > MAX_FILTERED:
            raise ValueError(f"a batch may have at most {MAX_FILTERED:,} samples, not {len(y):,}")
        features, seen = in_parts(self._scorer, columns["samples"], 128)[0], self._tally("arrivals", store.device)
        labels = self._screen(y, len(seen), store.device)
        return (admit_central(store, labels, columns, self._chance(store.device), features, seen) | (labels < 0)).sum()
