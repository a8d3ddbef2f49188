"""Linear discriminant analysis of a stream. It needs no steps to learn, and forgets nothing as classes drift."""

import torch
from torch import Tensor, nn

from nlcl_fast.models.vectors import Standardiser

_MOST_CORRELATED_FEATURES = 2048
"""Beyond this, features are taken to be independent, since solving takes the cube of their number."""
_BATCHES_BETWEEN_SOLVING = 4
_FEW_SAMPLES = 5
_LONGEST_MEAN = 10_000
"""Past this many samples, a class's mean is a moving one, so that it can follow a class that changes."""
_LEAST_SHRINKAGE = 0.03


class Discriminant:
    """Keeps each class's mean and the covariance of all samples, and now and then solves them for a `classifier`.

    Evenly spread wrong labels draw every mean toward the centre alike, which hardly changes the nearest.
    """

    def __init__(self, classifier: nn.Linear, seen: Standardiser) -> None:
        self._classifier, self._seen = classifier, seen
        classes, features = classifier.weight.shape
        correlated = features if features <= _MOST_CORRELATED_FEATURES else 0
        self.means, self.counts = seen.mean.new_zeros(classes, features), seen.mean.new_zeros(classes, 1)
        self.covariance = seen.mean.new_zeros(correlated, correlated)
        self._batches_left = torch.zeros((), dtype=torch.int64, device="cpu")

    def hurry(self) -> None:
        """Solve after the next batch."""
        self._batches_left.zero_()

    def observe(self, vectors: Tensor, labels: Tensor, earlier: int) -> None:
        """The standardiser has observed these vectors already, and `earlier` ones before them."""
        self.counts.index_add_(0, labels, self.counts.new_ones(len(labels), 1))
        self.means.index_add_(0, labels, (vectors - self.means[labels]) / self.counts[labels])
        self.counts.clamp_(max=_LONGEST_MEAN)
        if len(self.covariance):
            centred, total = vectors - self._seen.mean, earlier + len(vectors)
            # Welford's update pairs deviations from the new mean with those from the old.
            from_old = centred + centred.sum(0) / max(earlier, 1)
            self.covariance.addmm_(centred.T, from_old, beta=earlier / total, alpha=1 / total)
        if not self._batches_left:
            self._solve()
            self._batches_left.fill_(_BATCHES_BETWEEN_SOLVING)
        self._batches_left -= 1

    def _solve(self) -> None:
        """The statistics are in the features' own units, and the classifier takes standardised ones."""
        seen = self._seen
        # The mean of a few samples is mostly noise, so it is drawn toward that of all classes.
        weight = centres = seen(self.means) * (self.counts / (self.counts + _FEW_SAMPLES))
        if features := len(self.covariance):
            shrinkage = (2 * features / seen.count).clamp(_LEAST_SHRINKAGE, 1)
            correlation = self.covariance * seen.scale * (seen.scale * (1 - shrinkage))[:, None]
            correlation.diagonal().add_(shrinkage)
            weight = torch.cholesky_solve(centres.T, torch.linalg.cholesky_ex(correlation).L).T
        self._classifier.weight.copy_(weight)
        self._classifier.bias.copy_(-0.5 * (weight * centres).sum(1))

    def state_dict(self) -> dict[str, Tensor]:
        return {"means": self.means, "counts": self.counts, "covariance": self.covariance, "due": self._batches_left}
