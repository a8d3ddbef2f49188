from dataclasses import replace

import pytest
import torch
from torchvision.transforms.v2 import functional as tv

from nlcl_fast import ops
from nlcl_fast.data.styles import PHOTOS
from tests.ops.helpers import TOLERANCE, assert_close, strided
from tests.targets import reference

WILD = replace(PHOTOS.jitter, scale=(0.5, 3.0), rotation=3.0, shift=2.0)


def random_pictures(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def plan(matrix=(1, 0, 0, 0, 1, 0), brightness=1, contrast=1, saturation=1):
    return torch.tensor([[*matrix, brightness, contrast, saturation]], dtype=torch.float32)


def test_a_shift_of_half_a_pixel_by_hand(target):
    picture = torch.tensor([[[[0.0, 10, 20, 40]]]])
    assert_close(target(ops.augment, picture, plan((1, 0, 0.25, 0, 1, 0))), torch.tensor([[[[5.0, 15, 30, 40]]]]))


def test_borders_reflect(target):
    picture = torch.tensor([[[[0.0, 10, 20, 40]]]])
    assert_close(target(ops.augment, picture, plan((1, 0, 1, 0, 1, 0))), torch.tensor([[[[20.0, 40, 40, 20]]]]))


def test_gathers_and_normalises(target):
    pictures, index, mean, std = random_pictures(5, 3, 6, 7), torch.tensor([4, 0, 4]), [0.1, 0.2, 0.3], [0.5, 1, 2]
    out = target(ops.augment, pictures, plan().expand(3, 9), index=index, mean=mean, std=std)
    assert_close(out, tv.normalize(pictures[index] / 255, mean, std))
    assert out.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("factor", [0.0, 0.6, 1.4])
@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_colour_matches_torchvision(target, name, factor):
    picture = random_pictures(1, 3, 9, 11)
    expected = getattr(tv, f"adjust_{name}")(picture / 255, factor)
    assert_close(target(ops.augment, picture, plan(**{name: factor})), expected)


@pytest.mark.parametrize(
    "shape", [(0, 3, 4, 4), (3, 1, 1, 1), (4, 3, 32, 32), (5, 1, 7, 13), (2, 2, 9, 5), (1, 4, 70, 61)]
)
@pytest.mark.parametrize("channels_last", [True, False])
def test_parity_from_bytes(kernel, dtype, channels_last, shape):
    args = random_pictures(*shape), WILD.draw(shape[0], "cpu")
    options = {"mean": 0.47, "std": 0.25, "dtype": dtype, "channels_last": channels_last}
    actual, expected = (run(ops.augment, *args, **options) for run in (kernel, reference))
    assert_close(actual, expected, max(TOLERANCE[dtype], 5e-4))


@pytest.mark.parametrize("mixing", ["cutmix", "mixup"])
def test_parity_with_everything_at_once(kernel, dtype, mixing):
    pictures, plans = strided(torch.randn(4, 3, 11, 9).to(dtype)), strided(WILD.draw(6, "cpu"))
    mix = ops.draw_cutmix(6, 8, 13, "cpu") if mixing == "cutmix" else ops.mixup(torch.randperm(6), torch.rand(6))
    options = {"index": strided(torch.randint(4, (6,))), "mix": strided(mix), "size": (8, 13)}
    actual, expected = (run(ops.augment, pictures, plans, **options) for run in (kernel, reference))
    assert_close(actual, expected, max(TOLERANCE[dtype], 5e-4))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_converts_as_pytorch_does(kernel, half):
    if kernel.backend != "cpp":
        pytest.skip("only the C++ kernels convert by hand")
    every_value = torch.arange(-(2**15), 2**15).short().view(half).view(1, 1, 256, 256)
    in_between = every_value.float() * (1 + torch.rand(every_value.shape) / 64)
    for source, dtype in (every_value, torch.float32), (in_between, half):
        converted = kernel(ops.augment, source, plan(), dtype=dtype)
        torch.testing.assert_close(converted, source.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_five_crops_match_torchvision(target):
    pictures = random_pictures(3, 3, 32, 16)
    views = target(ops.views, pictures, ops.five_crops(32, 16, "cpu"), size=(24, 12))
    assert_close(views, torch.stack(tv.five_crop(pictures / 255, [24, 12])), 1e-4)


def test_mirrored_views(target):
    pictures = torch.rand(2, 3, 5, 7)
    views = target(
        ops.views, pictures, ops.still_plans("cpu") * torch.tensor([[1] * 9, [-1] + [1] * 8]), channels_last=False
    )
    assert_close(views, torch.stack([pictures, pictures.flip(3)]))
    assert views.is_contiguous()


@pytest.mark.parametrize("mixing", ["cutmix", "mixup"])
def test_mixed_targets_are_the_shares_of_the_pixels(target, mixing):
    # Each picture is its own label, one-hot in the channels.
    labels = torch.tensor([0, 1, 2, 3, 1, 0])
    pictures = torch.eye(4)[labels, :, None, None].expand(6, 4, 12, 20)
    mix = ops.draw_cutmix(6, 12, 20, "cpu") if mixing == "cutmix" else ops.mixup(torch.randperm(6), torch.rand(6))
    targets = ops.mix_targets(labels, 4, mix, 12, 20)
    assert_close(target(ops.augment, pictures, plan().expand(6, 9), mix=mix).mean((2, 3)), targets)
    assert not torch.equal(targets, torch.eye(4)[labels])


def test_cutmix_applies_by_chance():
    applied = torch.stack([ops.draw_cutmix(2, 8, 8, "cpu", chance=0.3)[0, 1] for _ in range(500)])
    assert applied.mean().item() == pytest.approx(0.3, abs=0.06)


def test_jitter_covers_its_ranges():
    xx, xy, x, yx, yy, _, brightness, _, saturation = PHOTOS.jitter.draw(20_000, "cpu").T
    determinant = xx * yy - xy * yx

    def extent(values):
        return pytest.approx([bound.item() for bound in values.aminmax()], abs=2e-3)

    assert extent(determinant.abs().sqrt()) == [0.76, 1.06]
    assert extent(xy.atan2(yy)) == [-0.2, 0.2]
    assert extent(x / 2) == [-1 / 8, 1 / 8]
    assert extent(brightness) == [0.7, 1.3]
    assert (determinant < 0).float().mean().item() == pytest.approx(0.5, abs=0.02)
    assert (saturation == 0).float().mean().item() == pytest.approx(0.1, abs=0.01)


def test_rotation_keeps_right_angles_in_a_wide_picture():
    matrices = ops.Jitter(rotation=1.0).draw(5, "cpu", size=(8, 16))[:, :6].view(5, 2, 3)[..., :2]
    sides = torch.tensor([2.0, 1])
    in_pixels = sides[:, None] * matrices / sides
    assert_close(in_pixels @ in_pixels.mT, torch.eye(2).expand(5, 2, 2))


def test_crisp_plans_only_move_pixels():
    pictures, jitter = (
        torch.randint(2, (200, 1, 6, 10)).float(),
        ops.Jitter(0.5, (0.6, 0.8), 1.0, 0.3, crisp=0.7, slant=0.2, stretch=0.2),
    )
    moved = ops.augment(pictures, jitter.draw(200, "cpu", size=(6, 10)))
    unblurred = ((moved - moved.round()).abs() < 1e-4).flatten(1).all(1)
    assert unblurred.float().mean().item() == pytest.approx(0.7, abs=0.1)
    assert not torch.allclose(moved[unblurred], pictures[unblurred], atol=0.5)
    with pytest.raises(ValueError, match="need the pictures' size"):
        jitter.draw(1, "cpu")


def test_no_jitter_changes_nothing():
    assert torch.equal(ops.Jitter().draw(1, "cpu"), plan())
    assert PHOTOS.jitter.weakened(0) == ops.Jitter(mirror=0.5)


@pytest.mark.parametrize("size", [(8, 8), (8, 16)])
def test_slant_and_stretch_keep_the_area(size):
    plans = ops.Jitter(slant=0.3, stretch=0.2).draw(500, "cpu", size=size)
    torch.testing.assert_close(plans[:, :6].view(-1, 2, 3)[..., :2].det(), torch.ones(500))
    assert (plans[:, 1] * size[1] / size[0]).abs().max().item() == pytest.approx(0.3, abs=0.01)
    assert (plans[:, 0] - 1).abs().max().item() == pytest.approx(0.2, abs=0.01)
