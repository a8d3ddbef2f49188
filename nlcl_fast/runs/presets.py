"""The options that a name for the data brings with it. Any that the user gives comes first."""

from pathlib import Path
from typing import Any

from nlcl_fast.data.datasets import dataset_name
from nlcl_fast.data.protocol import STREAMS
from nlcl_fast.methods import find_method

_DEMO = {"data": "digits", "noise": "sym:0.4", "split": "blurry:0.1", "memory": 300}
_DEMO_BATCH = {"sift": 8, "ntd": 8, "nlocl": 100}
"""The usual batches would cut a stream this short into too few."""
_NTD_TASKS_AND_MEMORY = {"mini-webvision": (10, 1000), "food-101n": (5, 2000)}


def _preset(values: dict[str, Any], method: str) -> dict[str, Any]:
    if "data" not in values:
        return _DEMO | {"settings": {"batch": _DEMO_BATCH[method]} if method in _DEMO_BATCH else {}}
    data = str(values["data"])
    if (data.lower() in STREAMS or dataset_name(data)) and Path(data).exists() and "root" not in values:
        raise ValueError(f"{data} is both a data set and a path here; write ./{data} for the path, or give --root")
    if stream := STREAMS.get(data.lower()):
        return stream._asdict() | {"split": "disjoint", "order": "published"}
    name = dataset_name(data)
    if name in _NTD_TASKS_AND_MEMORY:
        tasks, memory = _NTD_TASKS_AND_MEMORY[name]
        cuts = {} if values.get("task_lists") else {"split": "blurry:0.1", "tasks": tasks}
        paper = {"model": "resnet34-ntd", "settings": {"epochs": 127}} if method == "ntd" else {"model": "resnet34"}
        return {"data": name, "size": 224, "memory": memory, **cuts, **paper}
    return {"data": name or (str(Path(data).absolute()) if Path(data).exists() else data)}


def with_presets(values: dict[str, Any]) -> dict[str, Any]:
    method = values.get("method", "sift")
    preset, default_memory = _preset(values, method), find_method(method).default_memory
    memory = default_memory and preset.get("memory", default_memory)
    return (
        preset
        | values
        | {
            "data": preset["data"],
            "memory": memory if values.get("memory") is None else values["memory"],
            "settings": preset.get("settings", {}) | values.get("settings", {}),
        }
    )
