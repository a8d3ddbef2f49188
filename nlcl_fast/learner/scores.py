"""What the learner thought of each label before it trained on it, in a file that is only ever appended to."""

import io
import json
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlcl_fast.errors import InputError
from nlcl_fast.ops.tensors import pick

FILE_NAME = "scores.bin"
OPINION = np.dtype([("label", "<i4"), ("rival", "<i4"), ("log_label", "<f4"), ("log_rival", "<f4")])
"""The given class and the likeliest other, with their log-probabilities. Without a predictor, -1 and NaN."""
Opinions = NDArray[np.void]

_BLOCK_LOGITS = 1 << 18


def no_opinions(labels: Any) -> Opinions:
    opinions = np.full(len(labels), np.array((0, -1, np.nan, np.nan), OPINION))
    opinions["label"] = labels
    return opinions


def opinions_of(logits: Tensor, labels: Tensor) -> Opinions:
    log_p, opinions = logits.log_softmax(1, torch.float32), no_opinions(labels.cpu())
    opinions["log_label"] = pick(log_p, labels).cpu()
    opinions["log_rival"], opinions["rival"] = (v.cpu() for v in log_p.scatter_(1, labels[:, None], -torch.inf).max(1))
    return opinions


class Mark(NamedTuple):
    """The part of the file that belongs to a stored learner."""

    length: int = 0
    checksum: int = 0


def _check(path: Path, mark: Mark) -> None:
    checksum, left = 0, mark.length
    if left and path.is_file():
        with path.open("rb") as file:
            while block := file.read(min(left, 1 << 20)):
                checksum, left = zlib.crc32(block, checksum), left - len(block)
    if left or checksum != mark.checksum:
        raise InputError(f"{path} is missing or damaged, or holds the scores of another learner")


def read_scores(path: Path, mark: Mark) -> tuple[Opinions, list[str | int]]:
    """With each sample's item, or its position in the stream if it has none."""
    _check(path, mark)
    blocks, items = [no_opinions([])], []
    if mark.length:
        with path.open("rb") as file:
            while file.tell() < mark.length:
                blocks.append(np.load(file))
                items += json.loads(np.load(file).tobytes())
    return np.concatenate(blocks), items


class ScoreLog:
    """Goes on from `mark`. Later rows are dropped, since the learner is about to see those samples again."""

    def __init__(self, path: Path, mark: Mark) -> None:
        _check(path, mark)
        self.path, self._mark = path, mark
        self._logits: list[Tensor] = []
        self._labels: list[int] = []
        self._items: list[str | int] = []

    def add(self, logits: Tensor | None, labels: Sequence[int], items: Sequence[str | int]) -> None:
        """Logits wait on their device, so that a step costs one copy and no wait."""
        width = self._logits[0].shape[1] if self._logits else 0
        if width != (0 if logits is None else logits.shape[1]) or len(self._labels) * max(width, 32) >= _BLOCK_LOGITS:
            self._write()
        if logits is not None:
            self._logits.append(logits.clone())
        self._labels += labels
        self._items += items

    def sync(self) -> Mark:
        self._write()
        if self._mark.length:
            with self.path.open("rb+") as file:
                os.fsync(file.fileno())
        return self._mark

    def _write(self) -> None:
        if not self._labels:
            return
        labels, block = np.array(self._labels), io.BytesIO()
        logits = torch.cat(self._logits) if self._logits else None
        np.save(
            block,
            no_opinions(labels) if logits is None else opinions_of(logits, torch.from_numpy(labels).to(logits.device)),
        )
        np.save(block, np.frombuffer(json.dumps(self._items).encode(), np.uint8))
        with self.path.open("ab") as file:
            file.truncate(self._mark.length)
            file.write(block.getbuffer())
        self._mark = Mark(self._mark.length + block.tell(), zlib.crc32(block.getbuffer(), self._mark.checksum))
        self._logits, self._labels, self._items = [], [], []
