"""Runs Triton's kernels on the CPU."""

import os
from functools import cache
from importlib.util import find_spec


def use_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported.
    if not find_spec("triton"):
        return
    from triton.runtime import interpreter

    # Triton patches its whole language anew whenever a kernel calls a helper, which is half the interpreter's time.
    patch_once = cache(interpreter._patch_lang)

    def call_helper(helper, *args, **options):
        patch_once(helper.fn)
        return helper.rewrite()(*args, **options)

    interpreter.InterpretedFunction.__call__ = call_helper
    # Outside its debug mode, it works out whether each integer overflows and then ignores the answer.
    interpreter.interpreter_builder.options = interpreter.InterpreterOptions(sanitize_overflow=False)
