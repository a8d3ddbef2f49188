import pytest
import torch

from nlcl_fast.methods.sift import discriminant
from nlcl_fast.methods.sift.discriminant import Discriminant
from nlcl_fast.models.vectors import Standardiser


def observed(x, y, classes):
    seen, classifier = Standardiser(x.shape[1]), torch.nn.Linear(x.shape[1], classes).requires_grad_(False)
    statistics, earlier = Discriminant(classifier, seen), 0
    for vectors, labels in zip(x.tensor_split([1, 9, 500]), y.tensor_split([1, 9, 500]), strict=True):
        seen.observe(vectors)
        statistics.hurry()
        statistics.observe(vectors, labels, earlier)
        earlier += len(vectors)
    return seen, statistics, classifier


def test_streamed_statistics_are_those_of_the_whole():
    y = torch.arange(1000) // 400
    x = torch.randn(1000, 4) @ torch.randn(4, 4) + 100 + y[:, None]
    seen, statistics, _ = observed(x, y, 4)
    means = torch.stack([*[x[y == label].mean(0) for label in range(3)], torch.zeros(4)])
    actual = seen.mean, seen.variance, statistics.means, statistics.covariance
    torch.testing.assert_close(
        actual, (x.mean(0), x.var(0, correction=0), means, x.T.cov(correction=0)), rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize(("most", "lowest", "highest"), [(2048, 0.97, 1), (1, 0.5, 0.8)])
def test_correlation_is_undone_up_to_a_limit(monkeypatch, most, lowest, highest):
    monkeypatch.setattr(discriminant, "_MOST_CORRELATED_FEATURES", most)
    y, shared = torch.arange(2000) % 2, 3 * torch.randn(2000)
    x = torch.stack([shared + y, shared + 0.1 * torch.randn(2000), torch.full((2000,), 7.0)], 1)
    seen, _, classifier = observed(x, y, 2)
    logits = classifier(seen(x))
    assert lowest < (logits.argmax(1) == y).float().mean() <= highest
