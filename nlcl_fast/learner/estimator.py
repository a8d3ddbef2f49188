"""A learner with scikit-learn's calls."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import nn

from nlcl_fast.learner.learner import Learner

_LEAST_SAMPLES_IN_A_FIT = 5000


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
        random_state: int | None = 0,
        passes: int | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.memory, self.method, self.model = memory, method, model
        self.random_state, self.passes, self.options = random_state, passes, options

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and learn all of `X` in a shuffled order."""
        X, y = self._validated(X, y, fresh=True)
        self.learner_, rng = self._new_learner(np.unique(y)), np.random.default_rng(self.random_state)
        for _ in range(self.passes or min(-(-_LEAST_SAMPLES_IN_A_FIT // len(X)), 50)):
            for rows in np.array_split(rng.permutation(len(X)), -(-len(X) // 4096)):
                self.learner_.observe(X[rows], y[rows])
        self.learner_.end_task()
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn one more batch, all of it now. `classes` is optional, and later batches may bring others."""
        fresh = not hasattr(self, "learner_")
        X, y = self._validated(X, y, fresh)
        learner = self._new_learner(classes) if fresh else self.learner_
        learner.observe(X, y)
        learner.flush()
        self.learner_ = learner
        return self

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

    def _validated(self, X: Any, y: Any, fresh: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        X, y = validate_data(self, X, y, reset=fresh, allow_nd=True)
        check_classification_targets(y)
        return X, y

    def _new_learner(self, classes: Any) -> Learner:
        seed = np.random.default_rng().integers(2**32) if self.random_state is None else self.random_state
        model = clone(self.model, safe=False)
        return Learner(self.memory, int(seed), method=self.method, model=model, classes=classes, **self.options or {})
