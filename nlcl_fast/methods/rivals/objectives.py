"""Losses for wrong labels, any of which can stand in for cross-entropy in `crs`, `prs`, `mir` and `gdumb`."""

import math
from copy import deepcopy
from typing import Any, ClassVar, TypeVar

import torch
from pydantic import BaseModel, Field, create_model
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from nlcl_fast.methods.base import Method, SettingsT
from nlcl_fast.methods.setup import Privilege, Setup
from nlcl_fast.models.heads import classifier
from nlcl_fast.models.seeding import reinitialise
from nlcl_fast.ops.tensors import pick
from nlcl_fast.samplers.store import Columns, SlotStore


def log_probabilities(logits: Tensor) -> Tensor:
    """Finite even for a masked output, so that it adds zero to a divergence."""
    return logits.float().clamp(min=-1e4).log_softmax(1)


class Objective:
    """Plain cross-entropy. Its host trains `network`, and tells it of arrivals and of the progress of training."""

    class Settings(BaseModel, frozen=True):
        pass

    privileges: ClassVar[tuple[Privilege, ...]] = ()
    defaults_for: ClassVar[dict[str, dict[str, Any]]] = {}
    online_lr: ClassVar[float | None] = None
    """Where the host's default rate does not suit this loss."""
    offline_lr: ClassVar[float | None] = None

    def __init__(self, method: Method[Any], setup: Setup) -> None:
        self.method, self.settings, self.network = method, method.settings, method.model

    def arrive(self, labels: Tensor) -> Columns:
        """What to store with these samples."""
        return {}

    def online(self, offered: int) -> None:
        """Ahead of a step on the stream."""

    def offline(self, epoch: int, epochs: int) -> None:
        """Ahead of an epoch over the memory."""

    def __call__(self, inputs: Tensor, labels: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the logits, for samples in these rows of the memory."""
        logits = self.method.logits(inputs)
        return self.loss(logits, labels, rows), logits

    def loss(self, logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        return cross_entropy(logits.float(), labels)

    def state_dict(self) -> dict[str, Any]:
        return {}


class SL(Objective):
    """Symmetric learning: cross-entropy both ways."""

    class Settings(Objective.Settings, frozen=True):
        ce_weight: float = Field(0.1, ge=0)
        reverse_weight: float = Field(1.0, ge=0)

    defaults_for: ClassVar = {
        "mnist": {"ce_weight": 0.01, "lr": 0.005},
        "cifar100": {"ce_weight": 6.0, "reverse_weight": 0.1},
    }

    def loss(self, logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        forward = cross_entropy(logits.float(), labels, reduction="none")
        reverse = math.log(1e-4) * torch.expm1(-forward)
        return (self.settings.ce_weight * forward + self.settings.reverse_weight * reverse).mean()


class Pencil(Objective):
    """Each sample has logits for its label, which are learned along with the network."""

    class Settings(Objective.Settings, frozen=True):
        compatibility: float = Field(0.4, ge=0)
        entropy: float = Field(0.1, ge=0)
        label_lr: float = Field(4.7, ge=0)

    online_lr = 0.03

    def __init__(self, method: Method[Any], setup: Setup) -> None:
        super().__init__(method, setup)
        method.memory.add_column("label_logits", (method.classes,), torch.float32)
        # Whether each part is on: the plain loss, the divergence, and the learning of labels.
        self._plain, self._divergence, self._learning = torch.tensor([0.0, 1, 1], device=method.device)

    def arrive(self, labels: Tensor) -> Columns:
        return {"label_logits": 10 * self.method.one_hot(labels)}

    def offline(self, epoch: int, epochs: int) -> None:
        self._plain.fill_(epoch < 0.22 * epochs)
        self._divergence.fill_(epoch >= 0.22 * epochs)
        self._learning.fill_(0.22 * epochs <= epoch < 0.62 * epochs)

    def loss(self, logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        method, settings, table = self.method, self.settings, self.method.memory.columns["label_logits"]
        own, classes = table[rows].requires_grad_(), (~method.unknown).sum()
        log_p, log_q = log_probabilities(logits), log_probabilities(method.masked(own))
        divergence = (log_p.exp() * (log_p - log_q)).sum(1) / classes
        compatibility = cross_entropy(method.masked(log_q.exp()), labels, reduction="none")
        entropy = -(log_p.exp() * log_p).sum(1) / classes
        extra = settings.compatibility * compatibility + settings.entropy * entropy
        losses = self._divergence * divergence + self._learning * extra - self._plain * pick(log_p, labels)

        (slope,) = torch.autograd.grad(losses.sum(), own, retain_graph=True)
        table.index_copy_(0, rows, own.detach() - settings.label_lr * self._learning * slope)
        return losses.mean()


class _Pair(nn.Module):
    """Predicts the mean of two networks' probabilities."""

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.logaddexp(*[network(inputs).float().log_softmax(1) for network in (self.first, self.second)])


class JoCoR(Objective):
    """Two networks learn from the samples on which their joint loss is smallest."""

    class Settings(Objective.Settings, frozen=True):
        noise_rate: float = Field(0.0, ge=0, le=1)
        agreement: float = Field(0.1, ge=0, le=1)
        ramp_samples: int = Field(2500, gt=0)

    privileges = ("noise rate",)
    offline_lr = 0.005

    def __init__(self, method: Method[Any], setup: Setup) -> None:
        super().__init__(method, setup)
        twin = deepcopy(method.model).cpu()
        reinitialise(classifier(twin) if setup.pretrained else twin, method.engine.seed + 1)
        self._twin = method.engine.place(twin)
        self.network = method.predictor = _Pair(method.model, self._twin)
        self._kept_share = torch.ones((), device=method.device)

    def online(self, offered: int) -> None:
        self._ramp(offered / self.settings.ramp_samples)

    def offline(self, epoch: int, epochs: int) -> None:
        self._ramp(epoch / (10 * self.settings.scale))

    def _ramp(self, progress: float) -> None:
        self._kept_share.fill_(1 - self.settings.noise_rate * min(progress, 1))

    def __call__(self, inputs: Tensor, labels: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        method, agreement, logits = self.method, self.settings.agreement, self.method.logits(inputs)
        first, second = map(log_probabilities, (logits, method.masked(method.engine.forward(self._twin, inputs))))
        both_ways = ((first.exp() - second.exp()) * (first - second)).sum(1)
        losses = (agreement - 1) * pick(first + second, labels) + agreement * both_ways
        kept = losses.argsort().argsort() < (self._kept_share * len(losses)).round().clamp(min=1)
        return (losses * kept).sum() / kept.sum(), logits

    def state_dict(self) -> dict[str, Any]:
        return {"twin": self._twin}


class L2R(Objective):
    """Learning to reweight: a sample counts as far as its gradient agrees with that of a small trusted set."""

    privileges = ("trusted labels",)
    online_lr, offline_lr = 0.01, 0.005

    def __init__(self, method: Method[Any], setup: Setup) -> None:
        super().__init__(method, setup)
        assert setup.trusted is not None
        self._trusted, self._right = setup.trusted
        self._seen = torch.zeros_like(method.unknown)
        self._parameters = [parameter for parameter in method.model.parameters() if parameter.requires_grad]

    def arrive(self, labels: Tensor) -> Columns:
        self._seen.index_fill_(0, labels, True)
        return {}

    def __call__(self, inputs: Tensor, labels: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        method, usable = self.method, self._seen[self._right]
        trusted = log_probabilities(method.logits(method.views.inputs(self._trusted), usable))
        wanted = torch.autograd.grad(-(pick(trusted, self._right) * usable).sum(), self._parameters, allow_unused=True)

        with sdpa_kernel(SDPBackend.MATH):  # Fused attention cannot be differentiated twice.
            logits = method.logits(inputs)
        losses = -pick(log_probabilities(logits), labels)
        # The gradient is linear in these weights, so its slope along `wanted` gives every sample's product at once.
        weights = torch.zeros_like(losses, requires_grad=True)
        gradients = torch.autograd.grad(losses, self._parameters, weights, create_graph=True, allow_unused=True)
        used = [pair for pair in zip(gradients, wanted, strict=True) if pair[0] is not None]
        (products,) = torch.autograd.grad([g for g, _ in used], weights, [w for _, w in used], retain_graph=True)
        shares = products.clamp(min=0)
        return (losses * shares).sum() / shares.sum().clamp(min=1e-30), logits

    def state_dict(self) -> dict[str, Any]:
        return {"seen": self._seen}


OBJECTIVES: dict[str, type[Objective]] = {"l2r": L2R, "pencil": Pencil, "sl": SL, "jocor": JoCoR}


class Host(Method[SettingsT]):
    """A method whose loss can be exchanged."""

    objective_type: ClassVar[type[Objective]] = Objective

    def __init__(self, setup: Setup, settings: SettingsT) -> None:
        super().__init__(setup, settings)
        self.objective = self.objective_type(self, setup)

    def trust(self, store: SlotStore, slots: Tensor) -> None:
        super().trust(store, slots)
        store.write(slots, labels := store.labels[slots], self.objective.arrive(labels))


HostT = TypeVar("HostT", bound=Host[Any])


def compose(host: type[HostT], objective: type[Objective]) -> type[HostT]:
    """The host with that loss, and with the settings, defaults and privileges of both."""
    name, lr = (
        f"{host.__name__}With{objective.__name__}",
        objective.offline_lr if host.trains_last else objective.online_lr,
    )
    defaults = {
        kind: host.defaults_for.get(kind, {}) | objective.defaults_for.get(kind, {})
        for kind in host.defaults_for | objective.defaults_for
    }
    fields: dict[str, Any] = {"lr": (float, Field(lr, gt=0))} if lr else {}
    for kind in defaults.keys() - {"pretrained"} if lr else ():
        defaults[kind].pop("lr", None)
    settings = create_model(f"{name}Settings", __base__=(host.settings_type, objective.Settings), **fields)
    attributes = {
        "settings_type": settings,
        "defaults_for": defaults,
        "privileges": host.privileges + objective.privileges,
    }
    return type(name, (host,), attributes | {"objective_type": objective})
