import pytest
import torch

from nlcl_fast.engine import restart_schedule
from tests.methods.helpers import feed, make_method


def test_the_schedule_is_cosine_annealing_with_doubling_restarts():
    optimiser = torch.optim.SGD([torch.zeros(1)], 0.05)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimiser, 1, 2, 5e-4)
    for epoch in range(255):
        assert restart_schedule(epoch, 0.05, 5e-4) == pytest.approx(scheduler.get_last_lr()[0])
        optimiser.step()
        scheduler.step()


def test_the_published_order_of_work():
    method, calls = make_method("ntd", capacity=20, batch=8, epochs=2), []

    def record(model, inputs, _):
        lr = method.optimiser.lr.item()
        calls.append((len(inputs[0]), round(lr, 5)) if model.training else tuple(inputs[0].shape))

    method.model.register_forward_hook(record)
    feed(method, 3)
    assert list(method.end_task()) == [20, 20]
    feed(method, 1)
    online, five_crops = (8, 0.001), (40, 3, 6, 6)
    assert calls == [
        *[online, five_crops] * 2,
        *[online, (80, 3, 6, 6), five_crops],  # The memory is scored again before the first eviction.
        *[(8, 0.05), (8, 0.05), (4, 0.05)] * 2,
        *[(16, 0.001), five_crops],  # Replay begins with the second task.
    ]


def test_no_sample_is_rehearsed_alone():
    method, sizes = make_method("ntd", capacity=17, batch=8, epochs=1), []
    feed(method, 3)
    method.model.register_forward_hook(lambda _model, inputs, _: sizes.append(len(inputs[0])))
    list(method.end_task())
    assert sizes == [8, 9]
