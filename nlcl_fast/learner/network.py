"""The network that a learner was asked for: one of ours, a pretrained backbone, or the user's own module."""

import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nlcl_fast.data.form import Batch, Form, form_of
from nlcl_fast.data.styles import Style, style_of
from nlcl_fast.engine import Engine
from nlcl_fast.engine.modes import learning
from nlcl_fast.errors import InputError
from nlcl_fast.learner.options import OWN_MODULE, LearnerOptions
from nlcl_fast.learner.own_module import check_trainable
from nlcl_fast.methods import Method, Setup, find_method
from nlcl_fast.methods.base import FIRST_SLOTS
from nlcl_fast.methods.views import PictureViews, VectorViews, Views
from nlcl_fast.models import VECTOR_MODELS, build_model
from nlcl_fast.models.heads import OutputOrder, classifier
from nlcl_fast.models.pretrained import PREFIX, load_backbone
from nlcl_fast.models.seeding import seeded
from nlcl_fast.models.vectors import linear

_ENCODED_AT_ONCE = 16
_WIDE = 128
_MOST_STARTING_BYTES = 8 << 30


class Network:
    """Knows what its kind of network needs of the samples, and builds the method around it."""

    @learning()
    def __init__(self, options: LearnerOptions, engine: Engine, module: nn.Module | None, weights: Path | bool) -> None:
        self.options, self._engine, name = options, engine, options.model or ""
        self._backbone = load_backbone(name, options.size, weights) if name.startswith(PREFIX) else None
        self.given = self._backbone.network if self._backbone else module
        """The module that we did not make, if there is one."""
        if self.given is None and name == OWN_MODULE:
            raise InputError("give your own module itself, as model=")
        if self.given is None and (options.frozen or options.pretrained):
            raise InputError(f"only a {PREFIX} model or your own module can be frozen or pretrained")
        if isinstance(weights, Path) and not self._backbone:
            raise InputError(f"weights are for a {PREFIX} model")
        self._head = None
        if module is not None and not options.frozen:
            check_trainable(module)
            self._head = classifier(module) if options.pretrained or find_method(options.method).embeds else None
        self.outputs = 0
        """The width of the given module's output, once `accept` has found it."""

    @property
    def most_classes(self) -> int | None:
        """A user's classifier cannot grow."""
        return self.outputs if self.options.model == OWN_MODULE and not self.options.frozen else None

    def name_for(self, form: Form) -> str:
        if self.options.model:
            return self.options.model
        if not form.is_pictures:
            return find_method(self.options.method).vector_model
        return find_method(self.options.method).gpu_model if self._engine.device.type == "cuda" else "compact"

    def kinds(self, form: Form) -> list[str]:
        """The keys of `Method.defaults_for` that apply, the most particular last."""
        if self.fine_tunes:
            return ["pretrained"]
        if self.options.frozen:
            features, model = self.outputs, find_method(self.options.method).vector_model
        elif form.is_pictures:
            kind = "grey" if form.shape[0] == 1 else "colour"
            return [kind, f"{kind}, {self.name_for(form)}"]
        else:
            features, model = form.shape[0], self.name_for(form)
        return ["vectors", model, *[f"{model}, wide"] * (features >= _WIDE)]

    def form_for(self, examples: Batch) -> Form:
        if backbone := self._backbone:
            return Form(shape=backbone.shape, dtype="uint8", resizes=True, crop=backbone.crop, bicubic=backbone.bicubic)
        small = self.given is None and "resnet" not in self.name_for(Form(shape=(1, 1, 1), dtype="uint8"))
        convolutions = [m for m in self.given.modules() if isinstance(m, nn.Conv2d)] if self.given is not None else []
        return form_of(
            examples, self.options.size, 64 if small else 224, convolutions[0].in_channels if convolutions else 3
        )

    def accept(self, form: Form) -> None:
        """Check that samples of this form suit the network."""
        name, options = self.name_for(form), self.options
        for option in "mean", "std":
            if isinstance(values := getattr(options, option), tuple) and len(values) != form.shape[0]:
                raise InputError(f"{option} has {len(values)} values, but the samples have {form.shape[0]} channels")
        if not form.is_pictures and (options.mean, options.std, options.size) != (None, None, None):
            raise InputError("size, mean and std are for pictures, but these samples are vectors")
        slots = min(options.memory or FIRST_SLOTS, FIRST_SLOTS)
        if not options.frozen and slots * math.prod(form.shape) * form.torch_dtype.itemsize > _MOST_STARTING_BYTES:
            raise InputError(
                f"{slots:,} samples of shape {list(form.shape)} would take more than {_MOST_STARTING_BYTES >> 30} GiB; "
                "give a smaller size or memory"
            )
        if self.given is None:
            if not form.is_pictures and name not in VECTOR_MODELS:
                raise InputError(f"{name} takes pictures; for vectors, choose from {', '.join(VECTOR_MODELS)}")
            return
        self.outputs = self._probed_width(self.given, form)

    @learning()
    def _probed_width(self, module: nn.Module, form: Form) -> int:
        calls: list[None] = []
        try:
            with self._head.register_forward_hook(lambda *_: calls.append(None)) if self._head else nullcontext():
                output = self._engine.infer(
                    self._engine.place(module), torch.zeros(2, *form.shape, device=self._engine.device)
                )
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(f"the model cannot take samples of shape {list(form.shape)}: {error}") from error
        if not isinstance(output, Tensor) or output.shape[:-1] != (2,):
            found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(f"the model must return [batch, outputs], but for a batch of 2 it returned {found}")
        if self._head and not calls:
            raise InputError(
                "the model's last torch.nn.Linear is taken for its classifier, but the model does not use it"
            )
        return output.shape[1]

    def style_for(self, form: Form, pictures: Tensor, known: Style | None) -> Style:
        """`known` is a named data set's own."""
        style, options = known or style_of(pictures, form.unit_range), self.options
        if self._backbone:
            style = style.normalised(self._backbone.mean, self._backbone.std)
        elif self.given is not None:
            style = style.normalised(0.0, 1.0)
        elif find_method(options.method).standardises and style.statistics:
            style = style.normalised(*style.statistics)
        style = style.normalised(style.mean if options.mean is None else options.mean, options.std or style.std)
        return style if options.mirror is None else style.mirroring(options.mirror)

    def views(self, form: Form, style: Style | None) -> Views:
        """Of the samples as they arrive."""
        return PictureViews(form, self._engine, style) if style else VectorViews(form, self._engine, self.given is None)

    def encode(self, views: Views, samples: Tensor) -> Tensor:
        """A frozen module's features. A few samples at a time, which a CPU keeps in its cache."""
        assert self.given is not None
        parts = samples.split(_ENCODED_AT_ONCE) if samples.is_cpu else [samples]
        return torch.cat([self._engine.infer(self.given, views.inputs(part)).float() for part in parts])

    def build(self, views: Views, width: int, known: int, trusted: tuple[Tensor, Tensor] | None) -> Method[Any]:
        """A new method whose model has `width` outputs."""
        options, engine, method_type = self.options, self._engine, find_method(self.options.method)
        if options.frozen:
            views = VectorViews(Form(shape=(self.outputs,), dtype="float32"), engine, standardised=True)
        if self.given is None or options.frozen:
            name = method_type.vector_model if options.frozen else self.name_for(views.form)
            model = build_model(name, views.form.shape, width, options.seed)
        elif self._backbone:
            with seeded(options.seed):
                model = nn.Sequential(self.given, linear((self.outputs,), width)).train()
        else:
            model = nn.Sequential(self.given, OutputOrder(width))
        setup = Setup(engine, model, views, width, known, options.memory, self.fine_tunes, trusted, self.given is None)
        return method_type(setup, options.method_settings.scaled())

    @property
    def fine_tunes(self) -> bool:
        return (self._backbone is not None or self.options.pretrained) and not self.options.frozen
