"""The options that a name for the data brings with it. Any that the user gives comes first."""

from pathlib import Path
from typing import Any

from nlcl_fast.data.datasets import dataset_name
from nlcl_fast.data.protocol import STREAMS
from nlcl_fast.methods import find_method

_DEMO = {"data": "digits", "noise": "sym:0.4", "split": "blurry:0.1", "memory": 300, "points": 20}
_NTD_TASKS_AND_MEMORY = {"mini-webvision": (10, 1000), "food-101n": (5, 2000)}


def is_named(data: str) -> bool:
    return data.lower() in STREAMS or dataset_name(data) is not None


def _preset(values: dict[str, Any], method: str) -> dict[str, Any]:
    if "data" not in values:
        return _DEMO
    data = str(values["data"])
    if is_named(data) and Path(data).exists() and "root" not in values:
        raise ValueError(f"{data} is both a data set and a path here; write ./{data} for the path, or give --root")
    if stream := STREAMS.get(data.lower()):
        return stream._asdict() | {"split": "disjoint", "order": "published"}
    name = dataset_name(data)
    if name in _NTD_TASKS_AND_MEMORY:
        tasks, memory = _NTD_TASKS_AND_MEMORY[name]
        cuts = {} if values.get("task_lists") else {"split": "blurry:0.1", "tasks": tasks}
        model = "resnet34-ntd" if find_method(method).gpu_model.endswith("-ntd") else "resnet34"
        return {"data": name, "size": 224, "memory": memory, "model": model, **cuts}
    return {"data": name or (str(Path(data).absolute()) if Path(data).exists() else data)}


def with_presets(values: dict[str, Any]) -> dict[str, Any]:
    name = values.get("method", "sift")
    preset, method = _preset(values, name), find_method(name)
    memory = method.default_memory and preset.get("memory", method.default_memory)
    # The usual batches would cut a stream as short as the demo into too few.
    settings = method.defaults_for.get((dataset_name(preset["data"]) or "") if "data" in values else "demo", {})
    return (
        preset
        | values
        | {
            "data": preset["data"],
            "memory": memory if values.get("memory") is None else values["memory"],
            "settings": settings | values.get("settings", {}),
        }
    )
