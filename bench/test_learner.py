"""A new learner on 384-dimensional vectors of 100 classes, with 40% wrong labels."""

import numpy as np
import pytest
from sklearn.linear_model import SGDClassifier

from nlcl_fast import Learner


@pytest.mark.parametrize("count", [20_000, 200_000])
@pytest.mark.parametrize("contender", ["auto", "SGDClassifier.partial_fit"])
def test_vectors(timed, count, contender):
    rng = np.random.default_rng(0)
    truth = rng.integers(100, size=count)
    x = (0.25 * rng.normal(size=(100, 384))[truth] + rng.normal(size=(count, 384))).astype(np.float32)
    y = np.where(rng.random(count) < 0.4, rng.integers(100, size=count), truth)
    if contender != "auto" and count > 20_000:
        pytest.skip("it would take minutes")

    def learn():
        learner = Learner() if contender == "auto" else SGDClassifier("log_loss", n_jobs=-1)
        for rows in np.array_split(np.arange(count), count // 1000):
            learner.observe(x[rows], y[rows]) if contender == "auto" else learner.partial_fit(
                x[rows], y[rows], range(100)
            )

    timed(f"`Learner.observe`, {count:,} vectors", contender, learn, slow=True)
