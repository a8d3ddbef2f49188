"""Pretrained backbones from timm, which is an optional dependency."""

import difflib
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from nlcl_fast.errors import InputError

PREFIX = "timm/"


class Backbone(NamedTuple):
    network: nn.Module
    """From normalised pictures to pooled features."""
    shape: tuple[int, ...]
    crop: float
    bicubic: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]


def load_backbone(name: str, size: tuple[int, int] | None, weights: Path | bool) -> Backbone:
    """`weights` is a safetensors file, True for the published ones, or False where stored ones will replace them."""
    try:
        import timm
    except ImportError:
        raise InputError(f"{name} needs timm; install it with: pip install 'nlcl_fast[timm]'") from None

    # Only names in timm's registry: it would read other kinds as places to fetch a description from.
    name = name.removeprefix(PREFIX)
    if not timm.is_model(name) or not all(letter.isalnum() or letter in "_.-" for letter in name):
        near = difflib.get_close_matches(name, timm.list_models(pretrained=True), 1)
        raise InputError(f"timm has no model {name!r}" + (f"; did you mean {PREFIX}{near[0]}?" if near else ""))
    if isinstance(weights, Path) and not (weights.suffix == ".safetensors" and weights.is_file()):
        raise InputError(f"the weights must be a .safetensors file, and {weights} is not one")
    try:
        fixed = size and getattr(timm.models.get_pretrained_cfg(name), "fixed_input_size", False)
        with torch.random.fork_rng(devices=[]):
            network = timm.create_model(
                name,
                pretrained=bool(weights),
                pretrained_cfg_overlay={"file": str(weights)} if isinstance(weights, Path) else None,
                num_classes=0,
                img_size=size if fixed else None,
            )
    except Exception as error:  # timm passes on whatever its hub client or its file reader raises.
        remedy = "" if isinstance(weights, Path) else "; without a network, give their file with --weights"
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the weights of {PREFIX}{name}: {cause}{remedy}") from error

    config = timm.data.resolve_model_data_config(network)
    channels, *sides = config["input_size"]
    bicubic = config["interpolation"] == "bicubic"
    return Backbone(network, (channels, *(size or sides)), config["crop_pct"], bicubic, config["mean"], config["std"])
