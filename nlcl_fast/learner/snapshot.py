"""A learner as a JSON header and named tensors, and back."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from nlcl_fast.data.form import Form
from nlcl_fast.data.styles import Style
from nlcl_fast.data.vocabulary import Vocabulary
from nlcl_fast.engine.runtime import Precision
from nlcl_fast.engine.state import copy_state, live_tensors
from nlcl_fast.errors import InputError
from nlcl_fast.learner.arrivals import Names
from nlcl_fast.learner.core import Core
from nlcl_fast.learner.options import OWN_MODULE, LearnerOptions, parse
from nlcl_fast.learner.scores import Mark


class Header(BaseModel):
    """All of a learner that is not a tensor."""

    options: LearnerOptions
    classes: list[bool | int | str]
    expected: int
    form: Form | None
    style: Style | None
    width: int | None
    names: dict[int, str]
    sources: list[int]
    scores: Mark


def _beside_the_method(core: Core, built: bool) -> dict[str, Tensor]:
    """A given module's weights, where the method's state does not have them."""
    return live_tensors("given", core.network.given) if core.options.frozen or not built else {}


def snapshot(core: Core) -> tuple[dict[str, Any], dict[str, Tensor]]:
    core.forget_names()
    header = Header(
        options=core.options,
        classes=core.vocabulary.classes,
        expected=core.expected,
        form=core.form,
        style=core.style,
        width=core.method.classes if core.method else None,
        names=core.names.by_position,
        sources=core.names.sources,
        scores=core.score_log.sync() if core.score_log else core.score_mark,
    )
    tensors = _beside_the_method(core, core.method is not None) | core.engine.random_state()
    tensors |= live_tensors("trusted", core.trusted) | (core.method.state_dict() if core.method else {})
    if core.waiting:
        tensors |= {"waiting.samples": core.waiting.samples, "waiting.labels": torch.tensor(core.waiting.labels)}
    return header.model_dump(mode="json"), tensors


def restore(
    stored: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    device: str,
    precision: Precision,
    module: nn.Module | None = None,
) -> Core:
    header = parse(Header, stored)
    if header.options.model == OWN_MODULE and module is None:
        raise InputError("this learner trained your own module; open it with Learner.load(path, model=module)")
    if header.options.model != OWN_MODULE and module is not None:
        raise InputError("this learner made its own model, so it takes none")
    core = Core(header.options, device, precision, module, weights=False)
    core.vocabulary, core.names = Vocabulary(header.classes), Names(header.names, header.sources)
    core.form, core.style, core.expected = header.form, header.style, header.expected
    if header.form:
        core.network.accept(header.form)
    copy_state(tensors, _beside_the_method(core, bool(header.width)))
    core.score_mark = header.scores
    if "trusted.0" in tensors:
        core.trusted = tensors["trusted.0"].clone(), tensors["trusted.1"].clone()
    if header.width:
        core.method = core.build(header.width, int(tensors["known"]))
        core.method.load_state_dict(tensors)
    core.engine.restore_random_state(tensors)
    if "waiting.labels" in tensors:
        core.waiting.add(tensors["waiting.samples"], tensors["waiting.labels"].tolist())
    return core
