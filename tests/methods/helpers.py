import torch

from nlcl_fast.data.styles import PHOTOS
from nlcl_fast.engine import Engine
from nlcl_fast.methods import METHODS, Setup
from nlcl_fast.models import build_model


def make_method(name, engine=None, *, model="compact", classes=4, capacity=24, **settings):
    method_type, shape = METHODS[name], (3, 8, 8)
    setup = Setup(engine or Engine("cpu"), build_model(model, shape, classes, 0), shape, classes, capacity, PHOTOS)
    return method_type(setup, method_type.settings_type(**settings))


def feed(method, batches, size=8, labels=None):
    generator = torch.Generator().manual_seed(batches)
    for _ in range(batches):
        x = torch.randint(256, (size, 3, 8, 8), dtype=torch.uint8, generator=generator)
        y = torch.randint(method.classes, (size,), generator=generator) if labels is None else labels
        method.observe(x.to(method.device), y.to(method.device))


def state_of(method):
    columns = {"labels": method.memory.labels, "scores": method.memory.scores, **method.memory.columns}
    return method.model.state_dict(), method.predictor.state_dict(), columns
