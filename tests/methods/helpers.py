import torch

from nlcl_fast.data.form import Form
from nlcl_fast.data.styles import PHOTOS
from nlcl_fast.engine import Engine
from nlcl_fast.methods import METHODS, Setup
from nlcl_fast.methods.views import PictureViews
from nlcl_fast.models import build_model

_CHUNKS = {"batch": 16, "minibatch": 8}
PAPERS_AND_OURS = "sift", "ntd", "nlocl"
QUICK = {
    "sift": {},
    "ntd": {"epochs": 3},
    "nlocl": _CHUNKS | {"warmup_epochs": 1, "epochs": 2},
    "finetune": {},
    "multitask": {"batch": 8, "epochs": 2},
    "ewc": {"fisher_samples": 6},
    "crs+l2r": {},
    "prs+pencil": {},
    "mir+jocor": {"noise_rate": 0.3, "ramp_samples": 50, "replay": 4, "candidates": 8},
    "gdumb": {"batch": 8, "epochs": 3},
    "gdumb+sl": {"batch": 8, "epochs": 3},
    "spr": _CHUNKS | {"expert_steps": 1, "base_epochs": 1, "base_batch": 16, "epochs": 2},
    "cnll": _CHUNKS | {"warmup_epochs": 1, "epochs": 1, "keep_clean": 3, "keep_noisy": 3},
    "puridiver": {"epochs": 3, "plain_epochs": 1},
    "rainbow": {"epochs": 1},
    "aer": _CHUNKS | {"rounds": 1},
}
"""Settings that make a test short, for every method, memory and loss."""


def make_method(name, engine=None, *, model="compact", classes=4, known=None, capacity=24, **settings):
    method_type, engine, form = METHODS[name], engine or Engine("cpu"), Form(shape=(3, 8, 8), dtype="uint8")
    network, views = build_model(model, form.shape, classes, 0), PictureViews(form, engine, PHOTOS)
    setup = Setup(engine, network, views, classes, known or classes, capacity)
    if method_type.fixed_memory:
        setup = setup._replace(capacity=method_type.default_memory)
    if "trusted labels" in method_type.privileges:
        pictures = torch.randint(256, (6, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        setup = setup._replace(
            trusted=(pictures.to(engine.device), torch.arange(6, device=engine.device) % setup.known)
        )
    return method_type(setup, method_type.settings_type(**settings))


def feed(method, batches, size=8, labels=None):
    generator = torch.Generator().manual_seed(batches)
    for _ in range(batches):
        x = torch.randint(256, (size, 3, 8, 8), dtype=torch.uint8, generator=generator)
        y = torch.randint(method.known, (size,), generator=generator) if labels is None else labels
        method.observe(x.to(method.device), y.to(method.device))
