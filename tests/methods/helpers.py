import torch

from nlcl_fast.data.form import Form
from nlcl_fast.data.styles import PHOTOS
from nlcl_fast.engine import Engine
from nlcl_fast.methods import METHODS, Setup
from nlcl_fast.methods.views import PictureViews
from nlcl_fast.models import build_model

QUICK = {"sift": {}, "ntd": {"epochs": 3}, "nlocl": {"batch": 16, "minibatch": 4, "warmup_epochs": 1, "epochs": 2}}
"""Settings for each method that make a test short."""


def make_method(name, engine=None, *, model="compact", classes=4, known=None, capacity=24, **settings):
    method_type, engine, form = METHODS[name], engine or Engine("cpu"), Form(shape=(3, 8, 8), dtype="uint8")
    network, views = build_model(model, form.shape, classes, 0), PictureViews(form, engine, PHOTOS)
    setup = Setup(engine, network, views, classes, known or classes, capacity)
    return method_type(setup, method_type.settings_type(**settings))


def feed(method, batches, size=8, labels=None):
    generator = torch.Generator().manual_seed(batches)
    for _ in range(batches):
        x = torch.randint(256, (size, 3, 8, 8), dtype=torch.uint8, generator=generator)
        y = torch.randint(method.known, (size,), generator=generator) if labels is None else labels
        method.observe(x.to(method.device), y.to(method.device))
