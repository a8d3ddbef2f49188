import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from nlcl_fast import StreamClassifier
from tests.learner.helpers import blobs

ROUNDING = {"check_methods_sample_order_invariance": "it wants float64's tolerance"}


@parametrize_with_checks(
    [StreamClassifier(passes=4, options={"precision": "float32"})], expected_failed_checks=lambda _: ROUNDING
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_a_small_sorted_table_needs_no_tuning():
    assert cross_val_score(StreamClassifier(), *load_iris(return_X_y=True), cv=2).mean() > 0.9


def test_partial_fit_takes_classes_as_they_come():
    x, y, _ = blobs(900, 3)
    names, classifier = np.array(["owl", "fox", "bee"])[y], StreamClassifier()
    for rows in np.array_split(np.argsort(y == 2, kind="stable"), 70):
        classifier.partial_fit(x[rows], names[rows])
    assert classifier.classes_.tolist() == ["bee", "fox", "owl"]
    assert classifier.score(x, names) > 0.95
    assert classifier.predict_proba(x).sum(1) == pytest.approx(1, abs=1e-5)


def test_a_refused_fit_leaves_the_earlier_one():
    x, y, _ = blobs(100)
    classifier = StreamClassifier(passes=2, random_state=np.random.RandomState(0)).fit(x, y)
    with pytest.raises(ValueError, match="Unknown label type"):
        classifier.fit(x[:, :4], x[:, 0])
    assert classifier.score(x, y) > 0.9
