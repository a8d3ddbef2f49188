"""A memory that is a list of records, as in code in the style of NTD and PuriDivER."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from nlcl_fast.adapters.strategies import make_sampler
from nlcl_fast.data.pictures import open_picture
from nlcl_fast.errors import InputError
from nlcl_fast.ops.checks import MAX_SIDE

Record = Mapping[str, Any]


class RecordMemory:
    """Reads only `file_name` and `label`. The records come back as they were given, whatever else they hold.

    Args:
        model: Scores the samples.
        memory_size: The most records to hold.
        dataset_path: The folder that `file_name` starts from.
        transform: From an RGB picture to the model's input, such as your test transform.
        strategy: Which sampler.
        options: The sampler's own.
    """

    def __init__(
        self,
        model: nn.Module,
        memory_size: int,
        dataset_path: str | PathLike[str],
        transform: Callable[[Image], Tensor],
        strategy: str = "ntd",
        **options: Any,
    ) -> None:
        # The records of other processes could not be shared.
        self.sampler = make_sampler(strategy, memory_size, model, **options, distributed=False)
        self.memory_size, self._folder, self._transform = memory_size, Path(dataset_path), transform
        self._records: dict[int, Record] = {}
        self._arrived = 0

    @property
    def memory_list(self) -> list[Record]:
        return list(self._records.values())

    def online_update_memory(self, cur_data_list: Sequence[Record]) -> None:
        """Score a batch of records, admit it and evict. One that cannot be read refuses the batch."""
        if not cur_data_list:
            return
        x = torch.stack([self._input(record) for record in cur_data_list])
        ids = torch.arange(self._arrived, self._arrived + len(x))
        self.sampler.update(x, torch.tensor([record["label"] for record in cur_data_list]), ids=ids)
        known, self._arrived = self._records | dict(enumerate(cur_data_list, self._arrived)), self._arrived + len(x)
        self._records = {number: known[number] for number in self.sampler.column("ids").tolist()}

    def _input(self, record: Record) -> Tensor:
        if missing := [key for key in ("file_name", "label") if key not in record]:
            raise InputError(f"a record has no {missing[0]}: {record}")
        if not isinstance(record["label"], Integral):
            raise InputError(f"a record's label must be the number of an output, not {record['label']!r}")
        path = self._folder / record["file_name"]
        try:
            return self._transform(open_picture(path, MAX_SIDE).convert("RGB"))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
