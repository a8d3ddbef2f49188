"""Pictures from the memory, and those whose labels are doubted."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from nlcl_fast.data.part import ranks_within
from nlcl_fast.learner.audit import Audit
from nlcl_fast.learner.core import Core
from nlcl_fast.report.sections import Section, Tile, embedded
from nlcl_fast.runs.auditing import Audited

_MEMORY_TILES, _DOUBTED_TILES = 120, 48
_LONGEST_SIDE = 96


def _thumbnail(picture: Tensor) -> str:
    if picture.dtype is not torch.uint8:
        picture = (255 * (picture - picture.min()) / (picture.max() - picture.min())).nan_to_num().byte()
    image = Image.fromarray((picture[:3].permute(1, 2, 0) if len(picture) >= 3 else picture[0]).cpu().numpy())
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(png := io.BytesIO(), "png")
    return embedded("png", png.getvalue())


def memory_gallery(core: Core) -> Section:
    """As evenly by class as there is room for."""
    method = core.method
    if method is None or not method.views.form.is_pictures:
        return Section("")
    labels = method.memory.labels[: method.memory.count()].cpu().numpy()
    slots = ranks_within(labels, np.arange(len(labels))).argsort(kind="stable")[:_MEMORY_TILES]
    tiles = [
        Tile(_thumbnail(method.samples[slot]), [str(core.vocabulary.classes[labels[slot]])])
        for slot in slots[labels[slots].argsort(kind="stable")]
    ]
    return Section(
        "The memory", f"{len(tiles):,} of its {len(labels):,} samples, under their labels.", tiles=tiles, wide=True
    )


def doubted_gallery(run: Audited, audit: Audit) -> Section:
    """A table, where there are no pictures to show."""
    title, form = "The labels likeliest to be wrong", run.core.form
    doubted = [at for at in audit.order[:_DOUBTED_TILES] if audit.probability_wrong[at] > 0.5]
    findings, note = list(map(audit.finding, doubted)), "nlcl audit lists them all."
    if not (doubted and run.source and form and form.is_pictures):
        rows = [[str(f.item), str(f.given), str(f.suggested), f"{f.probability_wrong:.3f}"] for f in findings[:15]]
        return Section(title, note, table=[["Item", "Given", "Suggested", "Chance that it is wrong"], *rows])
    pictures, _ = run.source.samples.read(run.source.rows[np.array(run.firsts())[doubted]], form)
    tiles = [
        Tile(_thumbnail(picture), [f"{f.given}", f"→ {f.suggested}", str(f.item)])
        for picture, f in zip(pictures, findings, strict=True)
    ]
    return Section(title, f"The given label, the suggested one and the item. {note}", tiles=tiles, wide=True)
