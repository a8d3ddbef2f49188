"""A learner with scikit-learn's calls."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_random_state, check_X_y, validate_data
from torch import nn

from nlcl_fast.learner.learner import Learner
from nlcl_fast.ops.checks import check_count

_LEAST_SAMPLES_IN_A_FIT = 5000


def _checked(X: Any, y: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    X, y = check_X_y(X, y, allow_nd=True, estimator="StreamClassifier")
    check_classification_targets(y)
    return X, y


class StreamClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`Learner` as a scikit-learn classifier. `X` is an array of vectors or of pictures.

    Args:
        memory: As for `Learner`, as are `method` and `model`. A module is copied, and the copy is trained.
        random_state: The learner's seed.
        passes: How many shuffled passes `fit` makes. By default one, or as many as it takes to see 5,000 samples.
        options: Any other arguments of `Learner`.

    Attributes:
        learner_: The `Learner`, for saving, exporting and correcting.
    """

    def __init__(
        self,
        memory: int | None = None,
        *,
        method: str = "sift",
        model: str | nn.Module | None = None,
        random_state: int | np.random.RandomState | None = 0,
        passes: int | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.memory, self.method, self.model = memory, method, model
        self.random_state, self.passes, self.options = random_state, passes, options

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and learn all of `X` in a shuffled order."""
        samples, labels = _checked(X, y)
        passes = min(-(-_LEAST_SAMPLES_IN_A_FIT // len(samples)), 50) if self.passes is None else self.passes
        check_count("passes", passes, 1)
        learner, rng = self._new_learner(np.unique(labels)), check_random_state(self.random_state)
        for _ in range(passes):
            for rows in np.array_split(rng.permutation(len(samples)), -(-len(samples) // 4096)):
                learner.observe(samples[rows], labels[rows])
        learner.end_task()
        return self._adopt(learner, X)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn one more batch, all of it now. `classes` is optional, and later batches may bring others."""
        samples, labels = _checked(X, y)
        if fitted := hasattr(self, "learner_"):
            validate_data(self, X, reset=False, skip_check_array=True)
        learner = self.learner_ if fitted else self._new_learner(classes)
        learner.observe(samples, labels)
        learner.flush()
        return self if fitted else self._adopt(learner, X)

    @property
    def classes_(self) -> NDArray[Any]:
        return np.sort(self.learner_.classes)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        probabilities = self.learner_.predict_proba(validate_data(self, X, reset=False, allow_nd=True))
        return probabilities[:, np.argsort(self.learner_.classes)].astype(np.float64)

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def _adopt(self, learner: Learner, X: Any) -> Self:
        """Last of all, so that a fit that is refused leaves the earlier one."""
        validate_data(self, X, skip_check_array=True)
        self.learner_ = learner
        return self

    def _new_learner(self, classes: Any) -> Learner:
        seed = (
            self.random_state
            if isinstance(self.random_state, int)
            else check_random_state(self.random_state).randint(2**31)
        )
        model = clone(self.model, safe=False)
        return Learner(self.memory, int(seed), method=self.method, model=model, classes=classes, **self.options or {})
