"""Linear discriminant analysis of a stream. It needs no steps to learn, and forgets nothing as classes drift."""

import torch
from torch import Tensor, nn

from nlcl_fast.models.vectors import Standardiser

_MOST_CORRELATED_FEATURES = 2048
"""Beyond this, features are taken to be independent, since solving takes the cube of their number."""
_FEW_SAMPLES = 5
_LONGEST_MEAN = 10_000
"""Past this many samples, a class's mean is a moving one, so that it can follow a class that changes."""
_LEAST_SHRINKAGE = 0.03


class Discriminant(nn.Module):
    """Each class's mean and the covariance of all samples, in the features' own units.

    Evenly spread wrong labels draw every mean toward the centre alike, which hardly changes the nearest.
    """

    means: Tensor
    counts: Tensor
    covariance: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        correlated = features if features <= _MOST_CORRELATED_FEATURES else 0
        self.register_buffer("means", torch.zeros(classes, features))
        self.register_buffer("counts", torch.zeros(classes, 1))
        self.register_buffer("covariance", torch.zeros(correlated, correlated))

    def observe(self, vectors: Tensor, labels: Tensor, seen: Standardiser, earlier: int) -> None:
        """`seen` has observed these vectors already, and `earlier` ones before them."""
        self.counts.index_add_(0, labels, self.counts.new_ones(len(labels), 1))
        self.means.index_add_(0, labels, (vectors - self.means[labels]) / self.counts[labels])
        self.counts.clamp_(max=_LONGEST_MEAN)
        if len(self.covariance):
            centred, total = vectors - seen.mean, earlier + len(vectors)
            # Welford's update pairs deviations from the new mean with those from the old.
            from_old = centred + centred.sum(0) / max(earlier, 1)
            self.covariance.addmm_(centred.T, from_old, beta=earlier / total, alpha=1 / total)

    def solve(self, seen: Standardiser) -> tuple[Tensor, Tensor]:
        """The weight and bias of the classifier, for standardised vectors."""
        # The mean of a few samples is mostly noise, so it is drawn toward that of all classes.
        weight = centres = seen(self.means) * (self.counts / (self.counts + _FEW_SAMPLES))
        if features := len(self.covariance):
            shrinkage = (2 * features / seen.count).clamp(_LEAST_SHRINKAGE, 1)
            correlation = self.covariance * seen.scale * (seen.scale * (1 - shrinkage))[:, None]
            correlation.diagonal().add_(shrinkage)
            weight = torch.cholesky_solve(centres.T, torch.linalg.cholesky_ex(correlation).L).T
        return weight, -0.5 * (weight * centres).sum(1)
