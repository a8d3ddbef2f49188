"""sift's settings, which docs/methods.md explains."""

from typing import Any

from pydantic import Field

from nlcl_fast.methods.settings import Batch, Settings


class SiftSettings(Settings, frozen=True):
    first_batch: int | None = Field(None, gt=0)
    replay: Batch = 64
    replay_weight: float = Field(1.0, gt=0)
    views: int = Field(1, ge=1, le=8)
    turned: int = Field(0, ge=0)
    lr: float = Field(0.004, gt=0)
    adam_lr: float = Field(0.001, gt=0)
    head_start: float = Field(3.0, ge=0)
    weight_decay: float = Field(0.05, ge=0)
    adam_decay: float = Field(0.0, ge=0)
    strength: float = Field(1.0, ge=0, le=2)
    warp: float = Field(0.0, ge=0, le=0.5)
    adversary: float = Field(0.0, ge=0)
    trust: float | None = Field(None, gt=0, lt=1)
    purity_cap: float = Field(0.95, gt=0, le=1)
    prior_mix: float | None = Field(None, gt=0, le=1)
    mix_scale: float = Field(1.0, gt=0, le=1)
    flatten: float = Field(0.2, ge=0)
    noise_floor: bool = True

    def batch_after(self, offered: int) -> int:
        """From `first_batch`, it doubles as the stream does: a short stream needs many steps, and a long one speed."""
        return min(max(self.first_batch or self.batch, 1 << (offered // 64).bit_length()), self.batch)


DEFAULTS_FOR: dict[str, dict[str, Any]] = {
    "pretrained": {"lr": 2e-4, "head_start": 0},
    "colour, resnet18": {
        "batch": 32,
        "replay": 96,
        "turned": 64,
        "purity_cap": 0.97,
        "lr": 0.0055,
        "adam_lr": 0.0004,
        "weight_decay": 0.25,
        "strength": 1.5,
        "replay_weight": 0.7,
        "mix_scale": 0.5,
    },
    "grey": {"strength": 2, "views": 2},
    "grey, mlp": {
        "strength": 1.3,
        "warp": 0.15,
        "adversary": 0.02,
        "adam_lr": 0.002,
        "flatten": 0.4,
        "weight_decay": 0.2,
        "prior_mix": 0.6,
        "purity_cap": 0.93,
        "replay_weight": 1.5,
    },
    "demo": {"batch": 8},
    "vectors": {"first_batch": 8, "batch": 256, "strength": 0.5, "prior_mix": 0.7, "head_start": 0},
    "linear": {"lr": 0.015, "adam_lr": 0.02},
    "own module": {"lr": 0.015, "adam_lr": 0.02},
    "shallow": {"lr": 0.015, "adam_lr": 0.004, "adam_decay": 5.0, "flatten": 0.05},
    "shallow, wide": {"first_batch": 64},  # The discriminant does the work, and it needs no steps.
}
