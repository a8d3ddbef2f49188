"""The one dispatcher: sends a call to an op's reference or kernels, and tells PyTorch about them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from nlcl_fast.ops.backends import Backend, resolve
from nlcl_fast.ops.tensors import tracing, transformed

_LIBRARY = torch.library.Library("nlcl_fast", "DEF")
_ANY_ROWS, NO_TRITON = 2**31 - 1, -1
RowLimit = int | Callable[..., int]


class Kernel:
    """A Triton launcher and a C++ function, both called `name`, that fill the same outputs from the same arguments.

    The launcher is in the `kernel` module of `package`. `allocate` makes the outputs, for tracers too. Arguments that
    the schema marks with "!" are changed in place, and must be contiguous.
    """

    def __init__(self, package: str, name: str, arguments: str, returns: str, allocate: Callable[..., Any]) -> None:
        self._package, self._name, self._allocate = package, name, allocate
        self._changed = [position for position, argument in enumerate(arguments.split(",")) if "!" in argument]
        _LIBRARY.define(f"{name}({arguments}, str backend) -> {returns}", tags=(torch.Tag.pt2_compliant_tag,))
        _LIBRARY.impl(name, lambda *args: self._run(args[:-1], args[-1]), "CompositeExplicitAutograd")
        torch.library.register_fake(f"nlcl_fast::{name}", lambda *args: allocate(*args[:-1]), lib=_LIBRARY)
        self._registered = getattr(torch.ops.nlcl_fast, name).default

    def __call__(self, args: tuple[Any, ...], backend: str) -> Any:
        # PyTorch's own dispatch costs as much as a small kernel, so only tracers go through it.
        return self._registered(*args, backend) if tracing() else self._run(args, backend)

    @cached_property
    def _triton(self) -> Callable[..., None]:
        return getattr(import_module(f"{self._package}.kernel"), self._name)

    @cached_property
    def _cpp(self) -> Callable[..., None]:
        return getattr(import_module("nlcl_fast._native"), self._name)

    def _run(self, args: tuple[Any, ...], backend: str) -> Any:
        result = self._allocate(*args)
        outputs = (result,) if isinstance(result, Tensor) else result or ()
        for position in self._changed:
            torch.autograd.graph.increment_version(args[position])
        if backend == "triton":
            self._triton(*args, *outputs)
        else:
            self._cpp(*args, *outputs, torch.get_num_threads())
        return result


def choose_backend(
    args: tuple[Any, ...], backend: str, triton_rows: RowLimit = _ANY_ROWS, obstacle: str | None = None
) -> tuple[str, bool]:
    """The backend that will run these arguments, and whether a gradient will be asked of it.

    `obstacle` is the op's own reason, if it has one, why they suit no kernel.
    """
    first = args[0]
    on_cpu, device, differentiable = first.is_cpu, first.device, False
    for arg in args:
        if isinstance(arg, Tensor):
            if not arg.is_cpu if on_cpu else arg.device != device:
                raise ValueError(f"all tensors must be on one device, but found {device} and {arg.device}")
            if arg.dtype is torch.float64:
                obstacle = "float64"
            differentiable |= arg.requires_grad
    if not on_cpu or backend == "triton":
        limit = triton_rows if isinstance(triton_rows, int) else triton_rows(*args)
        if first.shape[0] > limit:
            obstacle = "this op, which it leaves to PyTorch" if limit == NO_TRITON else f"more than {limit} rows"
    if transformed():
        obstacle = "tensors under torch.jit.trace or torch.func"
    device_type = "cpu" if on_cpu else "cuda" if first.is_cuda else device.type  # The last is slow to read.
    return resolve(backend, device_type, obstacle), differentiable and torch.is_grad_enabled()


def for_layer(backend: Backend, features: Tensor) -> Backend:
    """A network's layer keeps to PyTorch in an export, which must run without this library, and to avoid a copy."""
    plain = not (torch.compiler.is_compiling() or transformed())
    suited = plain and features.is_contiguous(memory_format=torch.channels_last)
    return backend if suited or backend != "auto" else "reference"


def save_arguments(ctx: Any, args: Sequence[Any]) -> None:
    ctx.constants = [None if isinstance(arg, Tensor) else arg for arg in args]
    ctx.save_for_backward(*[arg if isinstance(arg, Tensor) else None for arg in args])


def saved_arguments(ctx: Any) -> list[Any]:
    return [value if saved is None else saved for saved, value in zip(ctx.saved_tensors, ctx.constants, strict=True)]


def reference_gradients(
    reference: Callable[..., Tensor], args: Sequence[Any], needed: Sequence[bool], upstream: Tensor
) -> tuple[Tensor | None, ...]:
    """What a backward pass returns for each of `needed`. Unlike a kernel's, these can be differentiated again."""
    wanted = [position for position, need in enumerate(needed) if need]

    def of_wanted(*inputs: Tensor) -> Tensor:
        replaced = dict(zip(wanted, inputs, strict=True))
        return reference(*[replaced.get(position, arg) for position, arg in enumerate(args)])

    gradients = iter(torch.func.vjp(of_wanted, *[args[position] for position in wanted])[1](upstream))
    return tuple(next(gradients) if need else None for need in needed)


class Op:
    """An operation with a reference and kernels that share its name and arguments.

    Args:
        package: The op's folder, as a module name.
        reference: The definition, in plain PyTorch.
        arguments: The arguments, as a `torch.library` schema writes them.
        allocate: Makes the empty outputs from the arguments.
        returns: The outputs, as a schema writes them.
        allocate_gradient: For `<name>_backward` kernels, if there are any. They take the upstream gradient as a last
            argument, and give the first argument's gradient. Every other gradient comes from the reference.
        triton_rows: The longest first argument that the Triton kernel takes, or NO_TRITON. It may be a function of
            the arguments.
    """

    def __init__(
        self,
        package: str,
        reference: Callable[..., Any],
        arguments: str,
        allocate: Callable[..., Any],
        *,
        returns: str = "Tensor",
        allocate_gradient: Callable[..., Tensor] | None = None,
        triton_rows: RowLimit = _ANY_ROWS,
    ) -> None:
        self.reference, self._triton_rows = reference, triton_rows
        name = reference.__name__
        self.forward = Kernel(package, name, arguments, returns, allocate)
        self.backward = (
            Kernel(package, f"{name}_backward", f"{arguments}, Tensor upstream", "Tensor", allocate_gradient)
            if allocate_gradient
            else None
        )

    def __call__(self, *args: Any, backend: str) -> Any:
        backend, differentiable = choose_backend(args, backend, self._triton_rows)
        if backend == "reference":
            return self.reference(*args)
        return _Differentiated.apply(self, backend, *args) if differentiable else self.forward(args, backend)


def allocate_nothing(*_: Any) -> None:
    """For an op that only changes its arguments."""


def allocate_losses(_logits: Tensor, labels: Tensor, *_: Any) -> Tensor:
    """The output of an op that gives one number for each label."""
    return labels.new_empty(labels.shape[0], dtype=torch.float32)


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Op, backend: str, *args: Any) -> Any:
        ctx.op, ctx.backend = op, backend
        save_arguments(ctx, args)
        return op.forward(args, backend)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        op, args, needed = ctx.op, saved_arguments(ctx), ctx.needs_input_grad[2:]
        # Gradients are enabled here only when this one will itself be differentiated.
        if op.backward is not None and not any(needed[1:]) and not torch.is_grad_enabled():
            return None, None, op.backward((*args, upstream), ctx.backend), *[None] * (len(args) - 1)
        return None, None, *reference_gradients(op.reference, args, needed, upstream)
