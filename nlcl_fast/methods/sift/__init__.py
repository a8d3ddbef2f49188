"""sift: learn the true class under a flat prior, while the loss explains label noise and drift."""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.engine import Adam, MovingAverage, Muon, split_hidden, together
from nlcl_fast.engine.optimisers import Optimiser
from nlcl_fast.errors import InputError
from nlcl_fast.methods.setup import Setup
from nlcl_fast.methods.sift.discriminant import Discriminant
from nlcl_fast.methods.sift.keeping import Keeper
from nlcl_fast.methods.sift.labels import LabelModel
from nlcl_fast.methods.sift.settings import DEFAULTS_FOR, SiftSettings
from nlcl_fast.methods.sift.turns import Turns
from nlcl_fast.methods.stepwise import Stepwise
from nlcl_fast.methods.views import VectorViews
from nlcl_fast.models.cosines import fix_first_convolution
from nlcl_fast.models.heads import BothWays, classifier
from nlcl_fast.models.vectors import Shallow
from nlcl_fast.ops.tensors import unit
from nlcl_fast.samplers import SlotStore

SHIFT_RATE = 10
"""BatchNorm's shifts learn this many times as fast as Adam's other parameters."""
MIX_SCALE, LEAST_MIX, MOST_MIX = 3.2, 0.2, 0.6
SLOWEST_TEACHER, CATCH_UP = 0.005, 3.0
HEAD_START_STEPS = 200


class _Verdict(NamedTuple):
    """The teacher's probabilities for the arrivals and for the `reviewed` slots, and what the arrivals' labels mean."""

    fresh: Tensor
    reviewed: Tensor
    old: Tensor
    noise: Tensor
    prior: Tensor


class _Batch(NamedTuple):
    """The rows that are trained on: first those with the arrivals' `given` labels, and then the `stored` ones."""

    inputs: Tensor
    logits: Tensor
    given: Tensor
    stored: Tensor
    turns_loss: Tensor | None


class Sift(Stepwise[SiftSettings]):
    settings_type = SiftSettings
    vector_model = "shallow"
    scores_arrivals = True
    defaults_for = DEFAULTS_FOR
    saved = *Stepwise.saved, "teacher", "optimisers", "labels", "steps", "discriminant", "turns"

    def __init__(self, setup: Setup, settings: SiftSettings) -> None:
        super().__init__(setup, settings)
        if setup.blank and self.views.photographic:
            fix_first_convolution(self.model)
        self.teacher = MovingAverage(self.model)
        self.predictor = BothWays(self.teacher.model) if self.views.mirrors else self.teacher.model
        rates = settings.lr, settings.adam_lr, SHIFT_RATE * settings.adam_lr
        self._least_rates = torch.tensor(rates, dtype=torch.float32, device=self.device)
        self._rates = self._least_rates.clone()
        self.optimisers = self._fine_tuners() if setup.pretrained else self._optimisers()
        self.turns = None
        if settings.turned:
            if not self.views.form.is_pictures:
                raise InputError("sift's setting `turned` is for pictures, and this network is given vectors")
            self.turns = Turns(self.model, settings.turned, self.engine)
            self.optimisers.append(Adam(self.turns.head.parameters(), self._rates[1]))
        self.labels = LabelModel(self.classes, self.known, settings.trust, self.device)
        self._keeper = Keeper(self.memory, settings.batch, settings.purity_cap)
        self.steps = torch.zeros((), dtype=torch.int64, device=self.device)

        self.discriminant = None
        if isinstance(self.model, Shallow) and isinstance(self.views, VectorViews):
            self.discriminant = Discriminant(self.model.solved, self.views.statistics)
            self.teacher.model.solved = self.model.solved  # An average of it would only lag.

    def _optimisers(self) -> list[Optimiser]:
        (hidden, others), (lr, adam_lr, shift_lr) = split_hidden(self.model), self._rates
        shifts = {layer.bias for layer in self.model.modules() if isinstance(layer, nn.BatchNorm2d)}
        groups = defaultdict(list)
        for parameter in others:
            groups[parameter in shifts, self.settings.adam_decay * (parameter.dim() > 1)].append(parameter)
        adams = [Adam(group, shift_lr if shift else adam_lr, decay) for (shift, decay), group in groups.items()]
        return [Muon(hidden, lr, self.settings.weight_decay, self.engine.dtype), *adams]

    def _fine_tuners(self) -> list[Optimiser]:
        """Muon's steps are all of one size, which would undo what the layers have learned."""
        head = set(classifier(self.model).parameters())
        trained = [p for p in self.model.parameters() if p.requires_grad]
        groups = [p for p in trained if p not in head], [p for p in trained if p in head]
        return [Adam(group, rate) for group, rate in zip(groups, self._rates[:2], strict=True) if group]

    def know(self, classes: int) -> None:
        super().know(classes)
        self.labels.know(classes)
        if self.discriminant:
            self.discriminant.hurry()

    def trust(self, store: SlotStore, slots: Tensor) -> None:
        self._keeper.trust(slots)

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> Tensor | None:
        logits = super().learn(x, y, positions)
        # After the step, so that arrivals are scored and trained on before they have a say in it.
        if self.discriminant and isinstance(self.views, VectorViews):
            if len(x) < self.settings.batch_after(self.offered):  # Flushed, so a prediction is likely to follow.
                self.discriminant.hurry()
            self.discriminant.observe(self.views.observed, y, self.offered)
        return logits

    def step_arguments(self, arriving: int) -> tuple[int, float, float]:
        """Augmentation and the adversary only pay once the network has begun to fit."""
        settings, early = self.settings, self.steps_taken < 2 * HEAD_START_STEPS and self.settings.head_start > 0
        replayed = min(settings.replay, self.memory.limit)
        replayed *= self.offered >= replayed  # Each size of batch costs the convolution library a search.
        return (replayed, settings.strength / 2, 0) if early else (replayed, settings.strength, settings.adversary)

    def step(self, x: Tensor, y: Tensor, positions: Tensor, replayed: int, strength: float, push: float) -> Tensor:
        _, verdict, batch = together(
            self._set_rates, lambda: self._judge(x, y), lambda: self._forward(x, y, replayed, strength, push)
        )
        teacher_rate, *_ = together(
            self._teacher_rate, lambda: self._keep(x, y, positions, verdict), lambda: self._train(batch, verdict, push)
        )
        self.teacher.update(teacher_rate)
        self.steps += 1
        return verdict.fresh.log()

    def _judge(self, x: Tensor, y: Tensor) -> _Verdict:
        reviewed = self._keeper.due(self.steps)
        probabilities = self._teacher_probabilities(torch.cat([x, self.samples[reviewed]]))
        fresh, old = probabilities.split([len(x), len(reviewed)])
        self.labels.observe(y, fresh)
        noise = self.labels.floored_noise(y, fresh) if self.settings.noise_floor else self.labels.plain_noise
        prior = self.labels.prior(noise, self.settings.prior_mix or self._prior_mix())
        return _Verdict(fresh, reviewed, old, noise, prior)

    def _forward(self, x: Tensor, y: Tensor, replayed: int, strength: float, push: float) -> _Batch:
        """The arrivals and a class-balanced draw from memory, through the network."""
        memory, views = self.memory, self.settings.views
        class_sizes = memory.class_sizes(self.classes)
        slots = memory.draw(replayed, self.engine.generator, rarity=class_sizes[memory.labels.clamp(min=0)])
        samples = torch.cat([*[x] * views, self.samples.index_select(0, slots)])
        index = torch.arange(len(samples), device=self.device)
        inputs = self.views.jittered_inputs(samples, index, strength, self.settings.warp)
        return self._batch(inputs.requires_grad_(push > 0), y.repeat(views), memory.labels[slots])

    def _batch(self, inputs: Tensor, given: Tensor, stored: Tensor) -> _Batch:
        if not self.turns:
            return _Batch(inputs, self.logits(inputs), given, stored, None)
        logits, turns_loss = self.turns.forward(inputs, self.steps)
        return _Batch(inputs, self.masked(logits), given, stored, turns_loss)

    def _keep(self, x: Tensor, y: Tensor, positions: Tensor, verdict: _Verdict) -> None:
        self._keeper.review(verdict.reviewed, verdict.old, positions[0])
        self._keeper.admit(x, y, positions, verdict.fresh, self.labels.log_odds(verdict.noise, y))

    def _train(self, batch: _Batch, verdict: _Verdict, push: float) -> None:
        loss = self._loss(batch, verdict)
        if push:
            loss = self._loss(self._batch(_uphill(batch.inputs, loss, push), batch.given, batch.stored), verdict)
        self.engine.descend(loss, *self.optimisers)

    def _loss(self, batch: _Batch, verdict: _Verdict) -> Tensor:
        fresh, old = batch.logits.split([len(batch.given), len(batch.stored)])
        # Flattening is one mean over all rows, though each part of the loss is a mean of its own.
        flatten, weight = self.settings.flatten / len(batch.logits), self.settings.replay_weight
        look_alikes = self.labels.look_alikes(batch.given)
        stream_loss = ops.sift_loss(
            fresh, batch.given, verdict.prior, verdict.noise, look_alikes=look_alikes, flatten=flatten * len(fresh)
        )
        memory_loss = ops.sift_loss(
            old, batch.stored, verdict.prior, self.labels.plain_noise, flatten=flatten * len(old) / weight
        )
        loss = stream_loss.add(memory_loss, alpha=weight)
        return loss if batch.turns_loss is None else loss + batch.turns_loss

    def _set_rates(self) -> None:
        """A short stream must be learned in few steps, and a long one is learned better in small ones."""
        boost = 1 + self.settings.head_start / (1 + (self.steps / HEAD_START_STEPS).square())
        torch.mul(self._least_rates, boost, out=self._rates)

    def _teacher_rate(self) -> Tensor:
        """It follows the student closely at the start, and for a while after the stream changes."""
        after_change = CATCH_UP / (40 + self.labels.given.steady_steps)
        return (9 / (10 + self.steps)).maximum(after_change).clamp(min=SLOWEST_TEACHER)

    def _prior_mix(self) -> Tensor:
        """A memory that has often been replayed is known by heart, so its classes need more help against new ones."""
        replays = self.steps * (self.settings.replay / self.memory.capacity)
        return (MIX_SCALE * replays.rsqrt()).clamp(LEAST_MIX, MOST_MIX) * self.settings.mix_scale

    def _teacher_probabilities(self, samples: Tensor) -> Tensor:
        """Without the mirror image, which keeps the memory no purer."""
        return self.masked(self.outputs(self.teacher.model, samples)[0]).softmax(1, torch.float32)


def _uphill(inputs: Tensor, loss: Tensor, distance: float) -> Tensor:
    """Each input, moved along the loss's gradient by this root mean square."""
    (slopes,) = torch.autograd.grad(loss, inputs)
    directions = unit(slopes.flatten(1)).view(inputs.shape)
    return inputs.detach().add(directions.to(inputs.dtype), alpha=distance * inputs[0].numel() ** 0.5)
