"""A learner's predictor as a `torch.export` program, which runs with PyTorch alone."""

import json
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn

from nlcl_fast.data.form import Form
from nlcl_fast.data.pictures import fit
from nlcl_fast.data.vocabulary import Label
from nlcl_fast.errors import InputError
from nlcl_fast.files import replacing


class _Predictor(nn.Module):
    def __init__(self, stages: Sequence[nn.Module], form: Form, classes: int) -> None:
        super().__init__()
        self.stages, self._form, self._classes = nn.Sequential(*stages), form, classes

    def forward(self, samples: Tensor) -> Tensor:
        if self._form.resizes:
            samples = fit(samples, self._form.shape[1:], self._form.crop, self._form.bicubic)
        return self.stages(samples.clone(memory_format=torch.contiguous_format))[:, : self._classes].softmax(1)


def export_predictor(path: Path, stages: Sequence[nn.Module], form: Form, classes: Sequence[Label]) -> None:
    predictor = deepcopy(_Predictor(stages, form, len(classes))).cpu().eval().requires_grad_(False)
    predictor.to(memory_format=torch.contiguous_format)
    for tensor in *predictor.parameters(), *predictor.buffers():
        tensor.data = tensor.data.clone()  # They may be views of one long vector.

    any_size = torch.export.Dim.DYNAMIC
    # An example of the final size would be taken to mean that none other comes.
    shape = (form.shape[0], form.shape[1] + 7, form.shape[2] + 12) if form.resizes else form.shape
    free = {0: any_size, 2: any_size, 3: any_size} if form.resizes else {0: any_size}
    try:
        program = torch.export.export(
            predictor, (torch.zeros(2, *shape, dtype=form.torch_dtype),), dynamic_shapes=(free,)
        )
    except RuntimeError as error:
        raise InputError(
            "torch.export cannot trace the model for any batch size; the usual causes are len(x) in place of "
            f"x.shape[0], and a branch on a tensor's value: {str(error).splitlines()[0]}"
        ) from error
    extras = {"classes.json": json.dumps(list(classes)), "input.json": form.model_dump_json()}
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        torch.export.save(program, file, extra_files=extras)
