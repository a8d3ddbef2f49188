"""sift: learn the true class under a flat prior, while the loss explains label noise and drift."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.engine import Adam, MovingAverage, Muon, split_hidden
from nlcl_fast.engine.optimisers import Optimiser
from nlcl_fast.methods.setup import Setup
from nlcl_fast.methods.sift.discriminant import Discriminant
from nlcl_fast.methods.sift.keeping import Keeper
from nlcl_fast.methods.sift.labels import LabelModel
from nlcl_fast.methods.sift.settings import DEFAULTS_FOR, SiftSettings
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


class Sift(Stepwise[SiftSettings]):
    settings_type = SiftSettings
    vector_model = "shallow"
    scores_arrivals = True
    defaults_for = DEFAULTS_FOR
    saved = *Stepwise.saved, "teacher", "optimisers", "labels", "steps", "discriminant"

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
        replayed = min(settings.replay, self.offered + arriving, self.memory.capacity)
        return (replayed, settings.strength / 2, 0) if early else (replayed, settings.strength, settings.adversary)

    def step(self, x: Tensor, y: Tensor, positions: Tensor, replayed: int, strength: float, push: float) -> Tensor:
        reviewed = self._keeper.due(self.steps)
        probabilities = self._teacher_probabilities(torch.cat([x, self.samples[reviewed]]))
        fresh, old = probabilities.split([len(x), len(reviewed)])

        self.labels.observe(y)
        stream_noise = self.labels.floored_noise(y, fresh) if self.settings.noise_floor else self.labels.plain_noise
        self._keeper.review(reviewed, old, positions[0])
        rows = self._keeper.admit(x, y, positions, fresh, self.labels.log_odds(stream_noise, y))

        self._train(rows, y, replayed, strength, push, stream_noise)
        self.teacher.update(self._teacher_rate())
        self.steps += 1
        return fresh.log()

    def _teacher_rate(self) -> Tensor:
        """It follows the student closely at the start, and for a while after the stream changes."""
        after_change = CATCH_UP / (40 + self.labels.given.steady_steps)
        return (9 / (10 + self.steps)).maximum(after_change).clamp(min=SLOWEST_TEACHER)

    def _prior_mix(self) -> Tensor:
        """A memory that has often been replayed is known by heart, so its classes need more help against new ones."""
        replays = self.steps * (self.settings.replay / self.memory.capacity)
        return (MIX_SCALE * replays.rsqrt()).clamp(LEAST_MIX, MOST_MIX)

    def _teacher_probabilities(self, samples: Tensor) -> Tensor:
        return self.view_logits(self.views.inputs(samples)[None])[0].softmax(1, torch.float32)

    def _train(
        self, rows: Tensor, y: Tensor, replayed: int, strength: float, push: float, stream_noise: Tensor
    ) -> None:
        """One step on the arrivals and a class-balanced draw from memory."""
        settings, generator = self.settings, self.engine.generator
        class_sizes = self.memory.class_sizes(self.classes)
        slots = self.memory.draw(replayed, generator, rarity=class_sizes[self.memory.labels.clamp(min=0)])
        index = torch.cat([*[rows] * settings.views, slots])
        inputs = self.views.jittered_inputs(self.samples, index, strength, settings.warp)

        prior = self.labels.prior(stream_noise, settings.prior_mix or self._prior_mix())
        given, stored = y.repeat(settings.views), self.memory.labels[slots]
        # Flattening is one mean over all rows, though each part of the loss is a mean of its own.
        flatten, weight = settings.flatten / len(index), settings.replay_weight

        def loss_on(inputs: Tensor) -> Tensor:
            fresh, old = self.logits(inputs).split([len(given), replayed])
            stream_loss = ops.sift_loss(fresh, given, prior, stream_noise, flatten=flatten * len(given))
            memory_loss = ops.sift_loss(
                old, stored, prior, self.labels.plain_noise, flatten=flatten * replayed / weight
            )
            return stream_loss + weight * memory_loss

        if push:
            inputs = _uphill(inputs, loss_on, push)
        # A short stream must be learned in few steps, and a long one is learned better in small ones.
        boost = 1 + settings.head_start / (1 + (self.steps / HEAD_START_STEPS).square())
        torch.mul(self._least_rates, boost, out=self._rates)
        self.engine.descend(loss_on(inputs), *self.optimisers)


def _uphill(inputs: Tensor, loss_on: Callable[[Tensor], Tensor], distance: float) -> Tensor:
    """Each input, moved along its loss's gradient by this root mean square."""
    (slopes,) = torch.autograd.grad(loss_on(inputs.requires_grad_()), inputs)
    directions = unit(slopes.flatten(1)).view(inputs.shape)
    return inputs.detach().add(directions.to(inputs.dtype), alpha=distance * inputs[0].numel() ** 0.5)
