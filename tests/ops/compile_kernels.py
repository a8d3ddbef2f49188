"""Compiles the Triton kernels for a GPU that need not be here: `python -m tests.ops.compile_kernels 90`.

The ops run as usual, except that each launch stops once it has compiled. So what is compiled is what would be launched.
"""

import sys
from functools import partial
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from nlcl_fast import ops
from nlcl_fast.ops import dispatch
from tests.ops.calls import typical_calls

SHARED_MEMORY = 99 * 1024  # The least of any supported GPU: sm_86 and sm_89.
DTYPES = {80: [torch.float16], 90: [torch.float32, torch.bfloat16]}  # Shared out, since each takes many seconds.
EXTREME_EMBEDDINGS = (1, 2, torch.float16), (256, 128, torch.float32), (3, 1000, torch.float32)


def run(op, *args, **options):
    differentiated = op in (ops.sift_loss, ops.soft_label_loss, ops.supcon_loss, ops.prototype_loss, ops.queue_loss)
    if not differentiated:
        return op(*args, **options)
    every = op in (ops.prototype_loss, ops.queue_loss)
    args = [arg.detach().requires_grad_(arg.is_floating_point() and (every or arg is args[0])) for arg in args]
    return op(*args, **options).backward()


def launch_typical_sizes(dtype):
    calls = typical_calls(dtype)
    for op, args in calls.values():
        run(op, *args)
    run(ops.sift_loss, *calls["sift_loss"][1], look_alikes=(torch.zeros(16).long(), torch.ones(16)))
    pictures, plans = calls["augment"][1]
    run(ops.augment, pictures, plans, index=torch.arange(16), mix=ops.draw_cutmix(16, 8, 8, "cpu"), dtype=dtype)
    run(ops.views, pictures[:, :1].to(dtype), plans, channels_last=False)

    run(ops.balanced_evict, torch.zeros(9000).long(), torch.zeros(9000, dtype=dtype), 8999)

    for side, real in (2, None), (130, torch.ones(2, dtype=torch.bool)):
        features = torch.zeros(2, 64, side, side, dtype=dtype, requires_grad=True)
        layer = partial(ops.batch_norm, features, *torch.ones(4, 64), backend="triton")
        layer(shortcut=features, relu=True, training=True, real=real).sum().backward()
    layer().sum().backward()


def launch_extreme_products():
    """Triton makes a constant of any argument that equals 1. The other sizes reach the largest tiles."""
    for rows, width, dtype in EXTREME_EMBEDDINGS:
        for name in "queue_loss", "supcon_loss":
            op, args = typical_calls(dtype, rows, width)[name]
            run(op, *args)
    features, labels = torch.zeros(2048, 128), torch.zeros(2048).long()
    run(ops.supcon_loss, features, labels)
    run(ops.prototype_loss, features, features, labels)


def launch_other_extremes():
    for rows, classes in (1, 2), (2048, 129), (2, 10_000):
        for name in "average_soft_labels", "masked_mse", "sift_loss", "soft_label_loss", "tta_loss":
            op, args = typical_calls(torch.bfloat16, rows, classes)[name]
            run(op, *args)
    run(ops.tta_loss, torch.zeros(5, 8192, 10), torch.zeros(8192).long())
    for rows, width, dtype in EXTREME_EMBEDDINGS:
        for name in "queue_push", "update_prototypes":
            op, args = typical_calls(dtype, rows, width)[name]
            run(op, *args)
    for count in 1, 516, 8192:
        run(ops.balanced_evict, torch.zeros(count).long(), torch.zeros(count), 1, ties="score")
    run(ops.balanced_evict, torch.zeros(9000).long(), torch.zeros(9000), 9000 - 128, ties="score")
    run(ops.mean_split, torch.zeros(1), 1, 1, threshold=0.5)
    for shape in (1, 1, 1, 1), (1, 3, 32, 32):
        pictures, index = torch.zeros(shape, dtype=torch.uint8), torch.zeros(1).long()
        run(ops.augment, pictures, ops.still_plans("cpu"), mix=ops.mixup(index, torch.ones(1)))
        run(ops.auto_augment, pictures, torch.zeros(1, 3, 7, dtype=torch.int32), index=index)


def main(capability):
    target = GPUTarget("cuda", capability, 32)
    driver = SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=int)
    triton.runtime.driver.set_active(driver)

    def compile_only(kernel, grid):
        def launch(*args, **options):
            compiled = kernel.warmup(*args, grid=grid, **options)
            assert compiled.asm["cubin"]
            assert compiled.metadata.shared <= SHARED_MEMORY, kernel.__name__
            # The mark of a sum that Triton has put off until after its loop. The interpreter never does that.
            assert "efficient_layout" not in compiled.asm["ttgir"], kernel.__name__
            if capability >= 90:
                assert ("launch_pdl" in options) == ("griddepcontrol.wait" in compiled.asm["ptx"]), kernel.__name__
            print(kernel.__name__)

        return launch

    triton.JITFunction.__getitem__ = compile_only
    dispatch.resolve = lambda *_: "triton"
    for dtype in DTYPES[capability]:
        launch_typical_sizes(dtype)
    launch_extreme_products()
    if capability == 80:  # Only matrix products are lowered very differently on the two.
        launch_other_extremes()


if __name__ == "__main__":
    main(int(sys.argv[1]))
