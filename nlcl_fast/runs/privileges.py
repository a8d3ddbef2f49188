"""Gives a method what it has declared that it needs beyond the stream, and no more."""

from dataclasses import replace

import numpy as np

from nlcl_fast.data.part import Part, ranks_within
from nlcl_fast.data.sources import open_labelled
from nlcl_fast.data.stream import Stream, Truth
from nlcl_fast.errors import InputError
from nlcl_fast.learner.core import Core
from nlcl_fast.methods.setup import Privilege
from nlcl_fast.runs.config import RunConfig

TRUSTED_SAMPLES = 100


def as_told(core: Core, stream: Stream, truth: Truth) -> Stream:
    """The stream, under its true labels for a method that may have those."""
    if "clean labels" not in core.method_type.privileges or truth.labels is None:
        return stream
    arrivals = stream.arrivals
    return replace(stream, arrivals=arrivals._replace(labels=np.where(truth.labels < 0, arrivals.labels, truth.labels)))


def grant(core: Core, config: RunConfig, stream: Stream, truth: Truth) -> None:
    """To a learner that has seen nothing yet. A setting that the user gave stays."""
    privileges, settings = core.method_type.privileges, core.options.settings
    if "noise rate" in privileges and "noise_rate" not in settings:
        if truth.labels is None:
            raise InputError(f"{config.method} must be told the share of wrong labels, as in --set noise_rate=0.2")
        settings["noise_rate"] = float(np.mean(truth.labels != stream.arrivals.labels))
    if "noise type" in privileges:
        described = config.task_lists.name if config.task_lists else config.noise or ""
        settings.setdefault("asymmetric", "asym" in described or described.startswith("pair"))
    if "trusted labels" in privileges:
        _, form = core.prepare(stream.arrivals)
        part = _trusted_part(config, stream.arrivals, truth)
        samples, faults = part.samples.read(part.rows, form)
        if faults and not config.skip_bad:
            raise InputError(f"{next(iter(faults.values()))}; repair it or add --skip-bad")
        good = np.delete(np.arange(len(samples)), list(faults))
        core.trust(samples[good], [core.vocabulary.spelled(part.classes[label]) for label in part.labels[good]])


def granted(core: Core, truth: Truth) -> list[Privilege]:
    return [name for name in core.method_type.privileges if name != "clean labels" or truth.labels is not None]


def _trusted_part(config: RunConfig, arrivals: Part, truth: Truth) -> Part:
    """As evenly by class as there are samples for."""
    if config.trusted:
        part = open_labelled(config.trusted, config.columns._replace(features=arrivals.samples.columns))
    elif truth.labels is not None:
        part = arrivals._replace(labels=truth.labels).take(np.flatnonzero(truth.labels >= 0))
    else:
        raise InputError(f"{config.method} needs some samples whose labels are right; give them with --trusted")
    ranks = ranks_within(part.labels, np.random.default_rng(config.seed).random(len(part.rows)))
    return part.take(ranks.argsort(kind="stable")[: max(TRUSTED_SAMPLES, len(part.classes))])
