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
_POWER_ITERATIONS = 50


def centrality(graph: Tensor) -> Tensor:
    """The leading eigenvector of a symmetric matrix with positive entries."""
    vector = graph.new_ones(len(graph))
    for _ in range(_POWER_ITERATIONS):
        vector = normalize(graph @ vector + vector, dim=0)  # The shift stops a two-sided graph from oscillating.
    return vector


def clean_chances(features: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
    """Averaged over random graphs, in which classmates are joined with the chance of their cosine similarity."""
    chances = torch.zeros(len(labels), dtype=torch.float32, device=labels.device)
    for label in labels.unique():
        directions = normalize(features[members := labels == label].float())
        similarity = directions @ directions.T
        for _ in range(_GRAPHS):
            edges = (torch.rand(similarity.shape, device=labels.device, generator=generator) < similarity).triu(1)
            chances[members] += upper_beta(centrality(torch.where(edges | edges.T, 1.0, 1e-5))) / _GRAPHS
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
