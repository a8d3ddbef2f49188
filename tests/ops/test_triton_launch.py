import pytest
import torch

from nlcl_fast import ops
from tests.ops.helpers import assert_close


@pytest.mark.gpu
def test_a_remembered_kernel_is_not_used_for_another_alignment_or_dtype():
    values = torch.rand(64 * 128 + 1, device="cuda")
    for flat in 2 * [values[:-1], values[1:], values[:-1].bfloat16()]:
        logits = flat.view(64, 128)
        losses = [ops.soft_label_loss(logits, logits, backend=backend) for backend in ("triton", "reference")]
        assert_close(*losses)
