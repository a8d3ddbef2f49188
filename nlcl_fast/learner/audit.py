"""A list of labels to check, likeliest to be wrong first."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlcl_fast.data.part import Labels
from nlcl_fast.data.vocabulary import Label
from nlcl_fast.errors import InputError
from nlcl_fast.learner.core import Core
from nlcl_fast.learner.doubts import Floats, doubts
from nlcl_fast.learner.scores import Opinions, opinions_of

ON_ARRIVAL = "their scores on arrival, which overstate that where the model was still weak"
_LISTED_PAIRS = 10


class Finding(NamedTuple):
    item: str | int
    given: Label
    suggested: Label
    probability_wrong: float


class Confusion(NamedTuple):
    given: Label
    suggested: Label
    samples: float
    """How many are expected to be of the suggested class, and yet to have the given label."""


def judged(core: Core, samples: Tensor, labels: Labels) -> Opinions:
    """By the predictor as it is now. `labels` are the learner's indices."""
    opinions, first = [], 0
    for logits in core.logits(samples):
        part, first = torch.from_numpy(labels[first : first + len(logits)]), first + len(logits)
        spare = len(core.vocabulary.classes) - logits.shape[1]
        opinions.append(
            opinions_of(torch.nn.functional.pad(logits, (0, spare), value=-torch.inf), part.to(logits.device))
        )
    return np.concatenate(opinions)


@dataclass(frozen=True, repr=False)
class Audit:
    """Iterating gives a `Finding` for each sample, likeliest wrong first. The arrays are in the samples' order."""

    items: Sequence[str | int]
    classes: Sequence[Label]
    given: Labels
    """Indices into `classes`, as are `suggested`."""
    suggested: Labels
    probability_wrong: Floats
    noise_rate: float
    """The expected share of wrong labels."""
    confusions: list[Confusion]
    """The commonest mistakes."""
    basis: str
    """Which scores it rests on."""

    @classmethod
    def of(
        cls,
        opinions: Opinions,
        items: Sequence[str | int],
        classes: Sequence[Label],
        basis: str,
        memory: Container[str | int] = (),
    ) -> "Audit":
        """`memory` has the items that the model had been replaying when it formed these opinions."""
        scored = (opinions["rival"] >= 0) & ~np.isnan(opinions["log_label"])
        if len(classes) < 2 or not scored.any():
            raise InputError(
                "there are no scores to go by: the learner needs two classes, and a model at the time of scoring. "
                "A method that trains only at the end has none as samples arrive, so its data must be read again"
            )
        known, given, suggested = (
            opinions[scored],
            opinions["label"].astype(np.int64),
            opinions["label"].astype(np.int64),
        )
        held = np.array([item in memory for item in items])
        wrong, of_rival = doubts(known, len(classes), held[scored])
        suggested[scored] = np.where(of_rival > 1 - wrong, known["rival"], known["label"])
        probabilities = np.full(len(opinions), wrong.mean())
        probabilities[scored] = wrong

        pairs, pair_of = np.unique(given[scored] * len(classes) + known["rival"], return_inverse=True)
        counts = np.bincount(pair_of, of_rival)
        confusions = [
            Confusion(*[classes[index] for index in divmod(pairs[at], len(classes))], float(counts[at]))  # type: ignore[call-arg]
            for at in np.argsort(-counts, kind="stable")[:_LISTED_PAIRS]
            if counts[at] >= 0.5
        ]
        return cls(items, list(classes), given, suggested, probabilities, float(wrong.mean()), confusions, basis)

    @property
    def order(self) -> NDArray[np.intp]:
        return np.argsort(-self.probability_wrong, kind="stable")

    def __len__(self) -> int:
        return len(self.items)

    def finding(self, at: int) -> Finding:
        labels = self.classes[self.given[at]], self.classes[self.suggested[at]]
        return Finding(self.items[at], *labels, float(self.probability_wrong[at]))

    def __iter__(self) -> Iterator[Finding]:
        return map(self.finding, self.order)

    def __repr__(self) -> str:
        pairs = [
            f"  about {c.samples:,.0f} labelled {c.given!r} look like {c.suggested!r}" for c in self.confusions[:5]
        ]
        return "\n".join([f"About {self.noise_rate:.1%} of {len(self):,} labels are wrong, by {self.basis}.", *pairs])
