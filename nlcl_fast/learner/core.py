"""A learner's state, and the few operations on it that the public `Learner` and the command are made of."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nlcl_fast.data.form import Batch, Form
from nlcl_fast.data.part import Part
from nlcl_fast.data.styles import Style
from nlcl_fast.data.vocabulary import Label, Vocabulary
from nlcl_fast.engine import Engine
from nlcl_fast.engine.modes import learning
from nlcl_fast.engine.runtime import Precision
from nlcl_fast.errors import InputError
from nlcl_fast.learner.arrivals import Names, Waiting
from nlcl_fast.learner.export import export_predictor
from nlcl_fast.learner.network import Network
from nlcl_fast.learner.options import LearnerOptions
from nlcl_fast.learner.scores import Mark, ScoreLog
from nlcl_fast.methods import Method, find_method
from nlcl_fast.methods.views import Views
from nlcl_fast.models.heads import OutputOrder

_LEAST_WIDTH = 16
EXAMPLES = 24
_DIVERGED = "training diverged: the model's weights or outputs are not finite; lower the learning rate"


class Core:
    """Samples reach it in its `form`, and labels as users give them. The first full batch builds the method."""

    def __init__(
        self,
        options: LearnerOptions,
        device: str,
        precision: Precision,
        module: nn.Module | None = None,
        weights: Path | bool = True,
    ) -> None:
        self.options, self.method_type = options, find_method(options.method)
        self.engine = Engine(device, precision, options.seed, foreign=module is not None)
        self.network = Network(options, self.engine, module, weights)
        self.vocabulary, self.waiting, self.names = Vocabulary(), Waiting(), Names()
        self.form: Form | None = None
        self.style: Style | None = None
        self.method: Method[Any] | None = None
        self.views: Views | None = None
        """Of the samples as they arrive. With a frozen backbone, the method has its own, of the features."""
        self.expected = 0
        """How many classes the model is to know already, even if none of their samples has been learned."""
        self.trusted: tuple[Tensor, Tensor] | None = None
        self.score_log: ScoreLog | None = None
        self.score_mark = Mark()

    @property
    def learned(self) -> int:
        return self.method.offered if self.method else 0

    @property
    def arrived(self) -> int:
        return self.learned + len(self.waiting)

    @property
    def wanted(self) -> int:
        """How many more arrivals complete a batch."""
        settings = self.method.settings if self.method else self.options.method_settings
        return settings.batch_after(self.learned) - len(self.waiting)

    def form_for(self, examples: Batch, columns: tuple[str, ...] | None = None) -> Form:
        """The learner's form or, if it has none yet, the one that it would take for these samples."""
        if self.form:
            return self.form
        form = self.network.form_for(examples).model_copy(update={"columns": columns})
        self.network.accept(form)
        return form

    def settle(self, form: Form) -> None:
        """Fix the form, and with it every default that follows the data."""
        if self.form:
            return
        method_type, network = self.method_type, self.network
        suited: dict[str, Any] = {}
        for kind in network.kinds(form):
            suited |= method_type.defaults_for.get(kind, {})
        settings = method_type.settings_type(**suited | self.options.settings)
        self.options = self.options.model_copy(
            update={"model": network.name_for(form), "settings": settings.model_dump()}
        )
        self.form, network.options = form, self.options

    def unknown(self, labels: Sequence[Label]) -> list[Label]:
        """The classes that `labels` would add, if there is room for them."""
        fresh, most = self.vocabulary.unknown(labels), self.network.most_classes
        if most and len(self.vocabulary.classes) + len(fresh) > most:
            extra = fresh[max(most - len(self.vocabulary.classes), 0)] if fresh else self.vocabulary.classes[most]
            raise InputError(f"the model has {most} outputs, so there is no room for the class {extra!r}")
        return fresh

    def expect(self, classes: Sequence[Label]) -> None:
        self.vocabulary.add(self.unknown(classes))
        self.expected = len(self.vocabulary.classes)

    def trust(self, samples: Tensor, labels: Sequence[Label]) -> None:
        """Keep samples whose labels are right, for a method with that privilege."""
        self.expect(labels)
        self.trusted = samples.clone(), torch.tensor(self.vocabulary.indices(labels))

    def prepare(self, part: Part) -> tuple[list[Label], Form]:
        """Get ready for a whole source. Returns its classes as the learner spells them, and the form to read it in."""
        form = self.form or self.form_for(part.samples.examples(part.spread(EXAMPLES)), part.samples.columns)
        classes = [self.vocabulary.spelled(label) for label in part.classes]
        self.expect(classes)
        self.settle(form)
        return classes, form

    def add(self, samples: Tensor, labels: Sequence[Label], names: Sequence[str] | None = None) -> None:
        """Learn every batch that these samples complete."""
        self.vocabulary.add(self.unknown(labels))
        indices, start = self.vocabulary.indices(labels), 0
        if names is not None:
            self.names.by_position.update(enumerate(names, self.arrived))
        while start < len(indices):
            stop = start + self.wanted
            self.waiting.add(samples[start:stop], indices[start:stop])
            start = stop
            if not self.wanted:
                self.flush()
        if self.names.crowded:
            self.forget_names()

    def flush(self) -> None:
        if not self.waiting:
            return
        if self.method is None and self.form and self.form.is_pictures:
            self.style = self.network.style_for(self.form, self.waiting.samples, self.style)
        method = self._knowing(max(self.waiting.labels) + 1)
        positions, log = range(self.learned, self.arrived), self.score_log
        with self._training(method):
            samples, labels = self.waiting.take()
            logits = method.observe(
                self.encoded(samples), self.engine.send(torch.tensor(labels)), judge=log is not None
            )
        if log:
            log.add(logits, labels, list(map(self.names.by_position.get, positions, positions)))

    def end_task(self) -> Iterator[int]:
        """As `Method.end_task`. A learner stored at any yield goes on from there."""
        self.flush()
        if method := self.method:
            with self._training(method):  # A method may train at once, before it yields anything.
                stages = method.end_task()
            while True:
                with self._training(method):
                    rehearsed = next(stages, None)
                if rehearsed is None:
                    return
                method.rehearsed += rehearsed
                yield rehearsed

    @contextmanager
    def _training(self, method: Method[Any]) -> Iterator[None]:
        # Dropout in a module that is not ours draws from PyTorch's global generator, which no file could restore.
        foreign = self.network.given is not None and not self.options.frozen
        seeding = self.engine.seeding_globals(method.offered + method.rehearsed) if foreign else nullcontext()
        with learning(), seeding:
            yield

    @learning()
    def _knowing(self, classes: int) -> Method[Any]:
        """The method, built or widened if need be, with outputs for at least this many classes."""
        old, classes = self.method, max(classes, self.expected)
        if old is None or classes > old.classes:
            spare = max(1 << (classes - 1).bit_length(), _LEAST_WIDTH)
            width = self.network.most_classes or (classes if old is None and classes == self.expected > 1 else spare)
            state = old.state_dict() if old else None
            self.engine.forget_graphs()
            self.method = self.build(width, old.known if old else classes)
            if state:
                self.method.load_state_dict(state, widening=True)
        assert self.method is not None
        if classes > self.method.known:
            self.method.know(classes)
            self._order_outputs(self.method)
        return self.method

    @learning()
    def build(self, width: int, known: int) -> Method[Any]:
        """An untrained method with `width` outputs, of which `known` stand for the first classes."""
        assert self.form is not None
        self.views = self.network.views(self.form, self.style)
        trusted = self.trusted and (self.encoded(self.trusted[0]), self.engine.send(self.trusted[1]))
        method = self.network.build(self.views, width, known, trusted)
        self._order_outputs(method)
        return method

    def _order_outputs(self, method: Method[Any]) -> None:
        for layer in {*method.model.modules(), *method.predictor.modules()}:
            if isinstance(layer, OutputOrder):
                layer.assign(self.vocabulary.classes[: method.known])

    def encoded(self, samples: Tensor) -> Tensor:
        """As the method takes them: on the device, and through any frozen backbone."""
        assert self.views is not None
        samples = self.engine.send(samples)
        return self.network.encode(self.views, samples) if self.options.frozen else samples

    def logits(self, samples: Tensor, encoded: bool = False) -> Iterator[Tensor]:
        """The predictor's, for the known classes, a part at a time."""
        assert self.method is not None
        for part in self.engine.in_parts(samples):
            yield self.method.predict(part if encoded else self.encoded(part))[:, : self.method.known]

    def _probabilities(self, samples: Tensor, encoded: bool = False) -> Iterator[Tensor]:
        for logits in self.logits(samples, encoded):
            if not (probabilities := logits.softmax(1, torch.float32).cpu()).isfinite().all():
                raise InputError(_DIVERGED)
            yield probabilities

    def probabilities(self, samples: Tensor) -> Tensor:
        """`[samples, classes]` on the host. A class that only waiting samples have gets zero."""
        known = torch.cat(list(self._probabilities(samples)))
        return nn.functional.pad(known, (0, len(self.vocabulary.classes) - known.shape[1]))

    def best(self, samples: Tensor, encoded: bool = False) -> tuple[Tensor, Tensor]:
        """Each sample's highest probability, and that class's index."""
        confidences, indices = zip(*[part.max(1) for part in self._probabilities(samples, encoded)], strict=True)
        return torch.cat(confidences), torch.cat(indices)

    def check_weights(self) -> None:
        if self.method and not all(weight.isfinite().all() for weight in self.method.predictor.parameters()):
            raise InputError(_DIVERGED)

    def export(self, path: Path) -> None:
        self.check_weights()
        assert self.method is not None
        assert self.views is not None
        frozen = self.network.given if self.options.frozen else None
        encoder = [] if frozen is None else [self.views.normaliser, frozen]
        stages = [*encoder, self.method.views.normaliser, self.method.predictor]
        export_predictor(path, stages, self.views.form, self.vocabulary.classes[: self.method.known])

    def _held(self) -> dict[int, int]:
        """The class index of each sample that is stored or waiting, by its position in the stream."""
        stored = self.method.remembered() if self.method else {}
        return dict(sorted(stored.items())) | dict(enumerate(self.waiting.labels, self.learned))

    def remembered(self) -> dict[str | int, Label]:
        held = self._held()
        return {item: self.vocabulary.classes[held[position]] for position, item in self.names.items(held).items()}

    def relabel(self, corrections: Mapping[str | int, Label]) -> None:
        """By item, or by position for a sample that has no name."""
        items = self.names.items(self._held())
        if missing := corrections.keys() - items.values():
            raise InputError(f"{min(missing, key=str)!r} is not in the learner's memory, so it cannot be corrected")
        self.vocabulary.add(self.unknown(list(corrections.values())))
        by_item = dict(zip(corrections, self.vocabulary.indices(corrections.values()), strict=True))
        indices = {position: by_item[item] for position, item in items.items() if item in by_item}
        for position in [position for position in indices if position >= self.learned]:
            self.waiting.labels[position - self.learned] = indices.pop(position)
        if indices:
            self._knowing(max(indices.values()) + 1).relabel(indices)

    def forget_names(self) -> None:
        self.names.keep(self.method.remembered() if self.method else (), self.learned)
