"""From a classifier's opinions of labels to the chance that each is wrong, without any true label.

The samples that the classifier is surest of are taken to be of the class that it says, so their labels show how often
each class is given each label. Bayes' rule then joins those rates with each sample's own probabilities.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nlcl_fast.data.part import Labels, ranks_within
from nlcl_fast.learner.scores import Opinions

Floats = NDArray[np.float64]

_SURE_SHARE, _LEAST_SURE = 0.1, 100
_PRIOR_WEIGHT = 20
"""In samples: how far a class's own rates are drawn toward even noise at the overall rate."""
_SHARPNESSES = np.geomspace(1, 8, 13)
_FITTED_ROWS = 50_000


class Doubts(NamedTuple):
    wrong: Floats
    """The chance that the label is."""
    rival: Floats
    """The part of that which is the rival's."""


class _Rates:
    """How often a sample of one class gets each label. Only the pairs that occur are stored."""

    def __init__(self, truths: Labels, labels: Labels, classes: int) -> None:
        self._classes, self._sizes = classes, np.bincount(truths, minlength=classes) + _PRIOR_WEIGHT
        self._pairs, self._counts = np.unique(truths * classes + labels, return_counts=True)
        self._noise = (np.count_nonzero(truths != labels) + 0.5) / (len(labels) + 1)

    def __call__(self, truths: Labels, labels: Labels) -> Floats:
        pairs = truths * self._classes + labels
        at = np.searchsorted(self._pairs, pairs).clip(max=len(self._pairs) - 1)
        even = np.where(truths == labels, 1 - self._noise, self._noise / (self._classes - 1))
        return (self._counts[at] * (self._pairs[at] == pairs) + _PRIOR_WEIGHT * even) / self._sizes[truths]

    def summed_over_classes(self) -> Floats:
        truths, labels = np.divmod(self._pairs, self._classes)
        weights, stray = _PRIOR_WEIGHT / self._sizes, self._noise / (self._classes - 1)
        even = weights * (1 - self._noise) + (weights.sum() - weights) * stray
        return np.bincount(labels, self._counts / self._sizes[truths], self._classes) + even


def _surest(predicted: Labels, sureness: Floats, held: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A share of each class. Samples in memory are ranked apart: replay makes them surest, and their labels agree."""
    shares = np.clip(_LEAST_SURE / np.bincount(predicted)[predicted], _SURE_SHARE, 0.5)
    groups = 2 * predicted + held
    return ranks_within(groups, -sureness) + 0.5 <= shares * np.bincount(groups)[groups]


def doubts(opinions: Opinions, classes: int, held: NDArray[np.bool_]) -> Doubts:
    labels, rivals = opinions["label"].astype(np.int64), opinions["rival"].astype(np.int64)
    log_p = np.stack([opinions["log_label"], opinions["log_rival"]]).astype(np.float64).clip(-50)
    predicted = np.where(log_p[0] >= log_p[1], labels, rivals)
    sure = _surest(predicted, log_p.max(0), held)
    rates = _Rates(predicted[sure], labels[sure], classes)

    # The truth is the label, the rival, or one of the others, which share what is left evenly.
    others, totals = max(classes - 2, 1), rates.summed_over_classes()
    log_p = np.vstack([log_p, np.log((1 - np.exp(log_p).sum(0)).clip(1e-22) / others).clip(max=log_p[1])])

    def sharpened(sharpness: float, rows: slice) -> Floats:
        powers = np.exp(sharpness * (log_p[:, rows] - log_p[:, rows].max(0))) * [[1], [1], [classes - 2]]
        return powers / powers.sum(0)

    # A classifier is seldom as sure as it should be. It is sharpened to best foretell when the label agrees with it.
    some = slice(None, None, -(-len(labels) // _FITTED_ROWS))
    if_right = rates(predicted[some], predicted[some])
    if_mistaken = (totals[predicted[some]] - if_right).clip(0) / (classes - 1)

    def likelihood(sharpness: float) -> float:
        agreement = if_mistaken + sharpened(sharpness, some)[:2].max(0) * (if_right - if_mistaken)
        return np.log(np.where(predicted[some] == labels[some], agreement, 1 - agreement)).sum()

    given = np.stack([rates(labels, labels), rates(rivals, labels)])
    given = np.vstack([given, (totals[labels] - given.sum(0)).clip(0) / others])
    posterior = given * sharpened(max(_SHARPNESSES, key=likelihood), slice(None))
    posterior /= posterior.sum(0)
    return Doubts(posterior[1:].sum(0), posterior[1])
