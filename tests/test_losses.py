import pytest
import torch
from torch import nn
from torch.nn.functional import normalize

from nlcl_fast import PrototypeLoss, QueueLoss, SupConLoss


class Trainer(nn.Module):
    """All three, with their state moving on before the backward pass."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(6, 8)
        self.supcon, self.prototypes, self.queue = (
            SupConLoss(),
            PrototypeLoss(3, 8, momentum=0.5, gate=9),
            QueueLoss(20, 8),
        )

    def forward(self, x, labels):
        features = self.encoder(x)
        keys = features.detach().roll(1, 1)
        self.prototypes.start(features, labels)
        loss = self.supcon(features, labels) + self.prototypes(features, labels) + self.queue(features, keys)
        self.prototypes.update(features, labels, labels)
        self.queue.push(keys, labels)
        return loss


def three_steps(device, wrap=lambda model: model, autocast=False):
    torch.manual_seed(0)
    model = Trainer().to(device)
    run = wrap(model)
    for _ in range(3):
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            loss = run(torch.randn(9, 6).to(device), torch.arange(9, device=device) % 3)
        loss.backward()
    return loss, model.encoder.weight.grad, model.state_dict()


def test_compiled_modules_train_as_eager_ones_do(device):
    compiled = three_steps(device, lambda model: torch.compile(model, backend="aot_eager", fullgraph=True))
    torch.testing.assert_close(compiled, three_steps(device), rtol=1e-4, atol=1e-4)
    assert compiled[2]["queue.pushed"] == 27


def test_autocast(device):
    torch.testing.assert_close(three_steps(device, autocast=True), three_steps(device), rtol=0.05, atol=0.3)


def test_prototypes_start_once_at_the_mean_direction():
    loss, features = PrototypeLoss(3, 2), torch.tensor([[9.0, 0], [0, 1], [-1, 0], [torch.nan, 5]])
    loss.start(features, torch.tensor([0, 0, 2, -100]))
    loss.start(-features, torch.tensor([0, 0, 2, 2]))
    torch.testing.assert_close(loss.prototypes, normalize(torch.tensor([[1.0, 1], [0, 0], [-1, 0]])))


@pytest.mark.parametrize(
    ("feature", "label", "prediction", "moves"),
    [([2.0, 1], 0, 0, True), ([2.0, 1], 0, 1, False), ([1.0, 2], 0, 0, False), ([1.0, 2], 2, 2, False)],
    ids=["passes", "disagrees", "high loss", "not started"],
)
def test_the_gate(feature, label, prediction, moves):
    loss = PrototypeLoss(3, 2)
    loss.start(torch.eye(2), torch.arange(2))
    loss.update(torch.tensor([feature]), torch.tensor([label]), torch.tensor([prediction]))
    assert torch.equal(loss.prototypes, torch.eye(3, 2)) != moves


def test_a_cleared_queue_is_a_new_one():
    loss = QueueLoss(4, 3)
    loss.push(torch.randn(6, 3))
    loss.clear()
    torch.testing.assert_close(loss.state_dict(), QueueLoss(4, 3).state_dict())
