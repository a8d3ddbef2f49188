"""A CUDA graph's behaviour on a CPU: record the operators of one call, then repeat them without running its Python."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nlcl_fast.ops import checks, tensors

aten = torch.ops.aten
_SYNCHRONISING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class HostAccess(AssertionError):
    pass


def _crosses_to_host(op, args):
    if op is aten.index.Tensor:  # Tagged for the sake of boolean masks alone.
        return any(index is not None and index.dtype is torch.bool for index in args[1])
    # lift_fresh is a tensor made from Python values, which a GPU would have to be sent.
    return (op is aten.lift_fresh.default and args[0].dim() > 0) or not _SYNCHRONISING.isdisjoint(op.tags)


class Tape(TorchDispatchMode):
    """Raises HostAccess at any operator that would make the host wait for a device."""

    def __init__(self):
        super().__init__()
        self.entries = []

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        if _crosses_to_host(op, args):
            raise HostAccess(str(op))
        result = op(*args, **(kwargs or {}))
        if op.namespace != "profiler" and not op.is_view:
            self.entries.append((op, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for op, args, kwargs, recorded in self.entries:
            for old, new in zip(tree_leaves(recorded), tree_leaves(op(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old is not new:
                    old.data.copy_(new)


class TapeRecorder:
    """Stands in for CudaRecorder."""

    def __init__(self, captures=True):
        self.captures, self.replays = captures, 0

    def rehearse(self, call):
        return call(), self.captures

    def capture(self, call):
        with Tape() as tape:
            result = call()

        def replay():
            self.replays += 1
            tape.replay()

        return result, replay


class _Stream:
    def __init__(self, device=None):
        self.device = device

    def wait_stream(self, other):
        pass


def fake_streams(monkeypatch):
    """Let code that branches run on a CPU. Its work then happens in order, so this cannot show a race."""
    current = _Stream()
    monkeypatch.setattr(torch.cuda, "Stream", _Stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: current)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)


def treat_cpu_as_device(monkeypatch):
    """Take the paths of a GPU, and forbid the reads that a tape cannot see. Kernels still read their arguments."""

    def forbidden(_):
        raise HostAccess("a tensor's values were read")

    def guard(method):
        return lambda tensor: forbidden(tensor) if torch._C._len_torch_dispatch_stack() else method(tensor)

    for module in checks, tensors:
        monkeypatch.setattr(module, "on_host", lambda _: False)
    for name in "tolist", "numpy":
        monkeypatch.setattr(torch.Tensor, name, guard(getattr(torch.Tensor, name)))
