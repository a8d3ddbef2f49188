"""Learning rates, by epoch."""

import math


def cosine(progress: float, first: float, last: float) -> float:
    """From `first` to `last`, as `progress` goes from 0 to 1."""
    return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2


def restart_schedule(epoch: int, highest: float, lowest: float) -> float:
    """A cosine that restarts after 1, 2, 4, ... epochs. An epoch of -1 comes before it, at a tenth of the rate."""
    if epoch < 0:
        return highest / 10
    period = 1 << (epoch + 1).bit_length() - 1
    return cosine((epoch + 1 - period) / period, highest, lowest)
