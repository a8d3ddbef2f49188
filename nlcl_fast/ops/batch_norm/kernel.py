"""Each program owns some channels of a span of pixels. One launch sums the spans, and the next merges and applies that.

Few pixels make one span, and need only the second launch. A `layer` is the weight, the bias, eps, and the threshold
at which the ReLU cuts, which is -inf if there is none.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import await_inputs
from nlcl_fast.ops.triton_launch import PROGRAMS_TO_FILL_A_GPU, launch_early


@triton.jit
def _own_channels(channels: tl.tensor, CHANNELS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    channel = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    return channel, channel < channels


@triton.jit
def _tile(
    first: tl.tensor, pixels: tl.tensor, channels: tl.tensor, PIXELS: tl.constexpr, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """For the tile that starts `first` pixels in: its pixels, its elements' offsets, and which elements exist."""
    channel, exists = _own_channels(channels, CHANNELS)
    pixel = first + tl.arange(0, PIXELS)[:, None]
    return pixel, pixel.to(tl.int64) * channels + channel, (pixel < pixels) & exists


@triton.jit
def _load(values: tl.tensor, at: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(values + at, mask=mask, other=0).to(tl.float32)


@triton.jit
def _scaling(layer: tl.tuple, variance: tl.tensor, channel: tl.tensor, exists: tl.tensor) -> tuple[tl.tensor, ...]:
    """1 / each channel's standard deviation, and what the layer multiplies and shifts a deviation by."""
    weight, bias, eps, _ = layer
    scale = tl.rsqrt(variance + eps)
    return scale, _load(weight, channel, exists) * scale, _load(bias, channel, exists)


@triton.jit
def _passed(
    upstream: tl.tensor,
    activated: tl.tensor,
    normalised: tl.tensor,
    threshold: tl.tensor,
    at: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """The upstream gradient, through any ReLU."""
    signal = normalised if activated is None else _load(activated, at, mask)
    return tl.where(signal <= threshold, 0.0, _load(upstream, at, mask))


@triton.jit
def _is_real(real: tl.tensor, pixel: tl.tensor, pixels: tl.tensor, area: tl.tensor) -> tl.tensor:
    inside = pixel < pixels
    if real is not None:
        inside &= _load(real, pixel // area, inside) != 0
    return inside


@triton.jit
def _sum_span(
    features: tl.tensor,
    centres: tl.tensor,
    upstream: tl.tensor,
    activated: tl.tensor,
    real: tl.tensor,
    layer: tl.tuple,
    sizes: tl.tuple,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The sums of d and d², where d is a feature less its centre.

    Given an upstream gradient g, they are of g and g d, and the `centres` are the layer's statistics.
    """
    pixels, channels, area, span = sizes
    channel, exists = _own_channels(channels, CHANNELS)
    centre = _load(centres, channel, exists)
    if upstream is not None:
        _scale, gain, shift = _scaling(layer, _load(centres + channels, channel, exists), channel, exists)
    firsts, seconds = tl.zeros([PIXELS, CHANNELS], tl.float32), tl.zeros([PIXELS, CHANNELS], tl.float32)
    for offset in tl.range(0, span, PIXELS, num_stages=3):
        pixel, at, mask = _tile(tl.program_id(1) * span + offset, pixels, channels, PIXELS, CHANNELS)
        deviation = _load(features, at, mask) - centre
        if upstream is None:
            deviation = tl.where(_is_real(real, pixel, pixels, area), deviation, 0.0)
            term = deviation
        else:
            term = _passed(upstream, activated, deviation * gain + shift, layer[3], at, mask)
        firsts += term
        seconds += term * deviation
    return tl.sum(firsts, 0, keep_dims=True), tl.sum(seconds, 0, keep_dims=True)


@triton.jit
def _sum_spans(
    features: tl.tensor,
    centres: tl.tensor,
    upstream: tl.tensor,
    activated: tl.tensor,
    real: tl.tensor,
    sums: tl.tensor,
    layer: tl.tuple,
    sizes: tl.tuple,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    await_inputs()
    channels = sizes[1]
    channel, exists = _own_channels(channels, CHANNELS)
    first, second = _sum_span(features, centres, upstream, activated, real, layer, sizes, PIXELS, CHANNELS)
    tl.store(sums + tl.program_id(1) * channels + channel, first, mask=exists)
    tl.store(sums + (tl.num_programs(1) + tl.program_id(1)) * channels + channel, second, mask=exists)


@triton.jit
def _merge(
    sums: tl.tensor, channels: tl.tensor, PIXELS: tl.constexpr, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    spans = tl.num_programs(1)
    firsts, seconds = tl.zeros([PIXELS, CHANNELS], tl.float32), tl.zeros([PIXELS, CHANNELS], tl.float32)
    for first in range(0, spans, PIXELS):
        _, at, mask = _tile(first, spans, channels, PIXELS, CHANNELS)
        firsts += _load(sums, at, mask)
        seconds += _load(sums + spans * channels, at, mask)
    return tl.sum(firsts, 0, keep_dims=True), tl.sum(seconds, 0, keep_dims=True)


@triton.jit
def _share(real: tl.tensor, pixels: tl.tensor, area: tl.tensor) -> tl.tensor:
    """That each real pixel has in the statistics. A lone real picture has none, and uses the running ones."""
    if real is None:
        share = 1.0 / pixels
    else:
        pictures = 0.0
        for first in range(0, pixels // area, 128):
            picture = first + tl.arange(0, 128)
            pictures += tl.sum(_load(real, picture, picture < pixels // area))
        share = tl.where(pictures > 1, 1.0 / (tl.maximum(pictures, 1.0) * area), 0.0)
    return share


@triton.jit
def _batch_norm(
    features: tl.tensor,
    shortcut: tl.tensor,
    running_mean: tl.tensor,
    running_var: tl.tensor,
    real: tl.tensor,
    sums: tl.tensor,
    out: tl.tensor,
    statistics: tl.tensor,
    momentum: tl.tensor,
    TRAINING: tl.constexpr,
    layer: tl.tuple,
    sizes: tl.tuple,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    await_inputs()
    pixels, channels, area, span = sizes
    channel, exists = _own_channels(channels, CHANNELS)
    writes = exists & (tl.program_id(1) == 0)
    mean, variance = _load(running_mean, channel, exists), _load(running_var, channel, exists)
    if TRAINING:
        # Measured from the first pixel, so that a large mean does not swamp the variance.
        origin, share = _load(features, channel, exists), _share(real, pixels, area)
        if sums is None:
            first, second = _sum_span(features, features, None, None, real, layer, sizes, PIXELS, CHANNELS)
        else:
            first, second = _merge(sums, channels, PIXELS, CHANNELS)
        first *= share
        own_mean = tl.where(share > 0, origin + first, mean)
        own_variance = tl.where(share > 0, tl.abs(second * share - first * first), variance)
        tl.store(running_mean + channel, mean + momentum * (own_mean - mean), mask=writes)
        tl.store(running_var + channel, variance + momentum * (own_variance / (1 - share) - variance), mask=writes)
        mean, variance = own_mean, own_variance
    tl.store(statistics + channel, mean, mask=writes)
    tl.store(statistics + channels + channel, variance, mask=writes)

    _scale, gain, shift = _scaling(layer, variance, channel, exists)
    for offset in tl.range(0, span, PIXELS, num_stages=3):
        _, at, mask = _tile(tl.program_id(1) * span + offset, pixels, channels, PIXELS, CHANNELS)
        value = (_load(features, at, mask) - mean) * gain + shift
        if shortcut is not None:
            value += _load(shortcut, at, mask)
        tl.store(out + at, tl.where(value < layer[3], 0.0, value), mask=mask)


@triton.jit
def _batch_norm_backward(
    features: tl.tensor,
    activated: tl.tensor,
    upstream: tl.tensor,
    statistics: tl.tensor,
    real: tl.tensor,
    sums: tl.tensor,
    to_features: tl.tensor,
    to_shortcut: tl.tensor,
    to_weight: tl.tensor,
    to_bias: tl.tensor,
    TRAINING: tl.constexpr,
    layer: tl.tuple,
    sizes: tl.tuple,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    await_inputs()
    pixels, channels, area, span = sizes
    channel, exists = _own_channels(channels, CHANNELS)
    mean = _load(statistics, channel, exists)
    scale, gain, shift = _scaling(layer, _load(statistics + channels, channel, exists), channel, exists)
    if sums is None:
        of_bias, of_weight = _sum_span(features, statistics, upstream, activated, None, layer, sizes, PIXELS, CHANNELS)
    else:
        of_bias, of_weight = _merge(sums, channels, PIXELS, CHANNELS)
    of_weight *= scale
    tl.store(to_weight + channel, of_weight, mask=exists & (tl.program_id(1) == 0))
    tl.store(to_bias + channel, of_bias, mask=exists & (tl.program_id(1) == 0))

    share = _share(real, pixels, area)
    tilt, lift = share * scale * of_weight, share * of_bias
    for offset in tl.range(0, span, PIXELS, num_stages=3):
        pixel, at, mask = _tile(tl.program_id(1) * span + offset, pixels, channels, PIXELS, CHANNELS)
        deviation = _load(features, at, mask) - mean
        passed = _passed(upstream, activated, deviation * gain + shift, layer[3], at, mask)
        gradient = passed
        if TRAINING:
            gradient -= tl.where(_is_real(real, pixel, pixels, area), deviation * tilt + lift, 0.0)
        if to_shortcut is not None:
            tl.store(to_shortcut + at, passed, mask=mask)
        if to_features is not None:
            tl.store(to_features + at, gradient * gain, mask=mask)


class _Layout(NamedTuple):
    """A tile's pixels and channels, the warps that share it, and about how many programs there are."""

    pixels: int
    channels: int
    warps: int
    programs: int


def _layout(pixels: int, channels: int, summed: bool) -> _Layout:
    """The fastest on Hopper, for ResNet-18's layers and batches of 16 to 192."""
    if not summed:
        return _Layout(64, 32, 4, 2 * PROGRAMS_TO_FILL_A_GPU)
    if pixels <= 512:  # One span needs no launch for its sums, and narrow tiles give it enough programs.
        return _Layout(256, 8, 4, 1)
    programs = PROGRAMS_TO_FILL_A_GPU // (2 if pixels * channels <= 2**22 else 1)
    return _Layout(64, 32, 4, programs) if pixels * channels <= 2**21 else _Layout(128, 32, 8, programs)


class _Plan(NamedTuple):
    grid: tuple[int, int]
    warps: int
    last_arguments: tuple[Any, ...]

    @classmethod
    def of(cls, features: Tensor, weight: Tensor, bias: Tensor, eps: float, relu: bool, summed: bool) -> "_Plan":
        channels, area = features.shape[1], features.shape[2:].numel()
        pixels = features.shape[0] * area
        layout = _layout(pixels, channels, summed)
        blocks = max(-(-channels // layout.channels), 1)
        spans = max(layout.programs // blocks, 1)
        span = max(-(-pixels // (spans * layout.pixels)), 1) * layout.pixels
        layer = *_dense(weight, bias), eps, 0.0 if relu else -torch.inf
        sizes = pixels, channels, area, span
        return cls((blocks, max(-(-pixels // span), 1)), layout.warps, (layer, sizes, layout.pixels, layout.channels))

    def launch(self, kernel: Any, *args: Any) -> None:
        launch_early(kernel, self.grid, *args, *self.last_arguments, num_warps=self.warps)

    def sums(self, features: Tensor, *others: Tensor | None) -> Tensor | None:
        if self.grid[1] == 1:
            return None
        sums = features.new_empty(2, self.grid[1], features.shape[1], dtype=torch.float32)
        self.launch(_sum_spans, features, *others, sums)
        return sums


def _dense(*tensors: Tensor | None) -> list[Any]:
    layouts = {1: torch.contiguous_format, 4: torch.channels_last}
    return [None if tensor is None else tensor.contiguous(memory_format=layouts[tensor.dim()]) for tensor in tensors]


def batch_norm(
    features: Tensor,
    shortcut: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    real: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    relu: bool,
    out: Tensor,
    statistics: Tensor,
) -> None:
    features, shortcut, real = _dense(features, shortcut, real)
    plan = _Plan.of(features, weight, bias, eps, relu, summed=training)
    sums = plan.sums(features, features, None, None, real) if training else None
    inputs = features, shortcut, running_mean, running_var, real, sums
    plan.launch(_batch_norm, *inputs, out, statistics, momentum, training)


def batch_norm_backward(
    features: Tensor,
    activated: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    statistics: Tensor,
    real: Tensor | None,
    training: bool,
    eps: float,
    relu: bool,
    upstream: Tensor,
    for_features: bool,
    for_shortcut: bool,
    to_features: Tensor,
    to_shortcut: Tensor,
    *to_parameters: Tensor,
) -> None:
    features, activated, upstream, real = _dense(features, activated, upstream, real)
    plan = _Plan.of(features, weight, bias, eps, relu, summed=True)
    sums = plan.sums(features, statistics, upstream, activated, None)
    inputs = features, activated, upstream, statistics, real, sums
    large = to_features if for_features else None, to_shortcut if for_shortcut else None
    plan.launch(_batch_norm_backward, *inputs, *large, *to_parameters, training)
