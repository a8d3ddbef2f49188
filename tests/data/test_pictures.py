import numpy as np
import pytest
from PIL import ExifTags, Image

from nlcl_fast.data import pictures
from nlcl_fast.data.columns import Columns
from nlcl_fast.data.folders import pictures_in
from nlcl_fast.data.form import Form, form_of
from nlcl_fast.data.sources import open_dataset
from nlcl_fast.errors import InputError
from tests.data.helpers import labels_of

FORM = Form(shape=(3, 8, 8), dtype="uint8")


def read(folder, form=FORM):
    samples = pictures_in(folder)
    return samples.read(np.arange(len(samples)), form)


def put(path, picture=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture or Image.new("RGB", (8, 8))).save(path, **options)


def test_mixed_colour_modes(tmp_path):
    grey = Image.new("L", (20, 12), 128)
    for mode in "L", "LA", "P", "RGBA":
        put(tmp_path / f"{mode}.png", grey.convert(mode))
    put(tmp_path / "deep.png", Image.fromarray(np.full((12, 20), 128 * 257, np.uint16)))
    put(tmp_path / "print.jpg", grey.convert("CMYK"))
    block, faults = read(tmp_path)
    assert (block.shape, faults) == ((6, 3, 8, 8), {})
    assert (block.int() - 128).abs().max() <= 3


def test_transparency_is_white(tmp_path):
    put(tmp_path / "clear.png", Image.new("RGBA", (8, 8)))
    assert read(tmp_path)[0].min() == 255


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_a_picture_is_turned_upright(tmp_path, suffix):
    upright, exif = Image.linear_gradient("L").resize((64, 32)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    put(tmp_path / f"a.{suffix}", upright)
    put(tmp_path / f"b.{suffix}", upright.transpose(Image.Transpose.ROTATE_90), exif=exif)
    first, second = read(tmp_path)[0].int()
    assert (first - second).abs().max() <= 6


def test_each_fault_names_its_file_and_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 10_000)
    for name in "cut.jpg", "cut.png", "good.jpg":
        put(tmp_path / name, Image.effect_noise((64, 64), 50))
    for path in tmp_path.glob("cut.*"):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    put(tmp_path / "huge.png", Image.new("1", (101, 100)))
    (tmp_path / "page.jpg").write_text("<html>")
    block, faults = read(tmp_path)
    causes = (
        "cut.jpg: it is damaged",
        "cut.png: it is damaged",
        "huge.png: it has more than 10,000",
        "page.jpg: it is not a",
    )
    assert list(faults) == [0, 1, 3, 4]
    assert all(cause in fault for cause, fault in zip(causes, faults.values(), strict=True))
    assert block.flatten(1).any(1).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize(
    ("sizes", "shape"),
    [
        ([(28, 20)] * 2, (20, 28)),
        ([(400, 100)] * 2, (16, 64)),
        ([(40, 30), (50, 90), (9, 9)], (30, 30)),
        ([(500, 400), (90, 90)], (64, 64)),
    ],
)
def test_the_size_that_pictures_are_learned_at(sizes, shape):
    assert form_of([Image.new("L", size) for size in sizes], None, 64).shape == (3, *shape)


@pytest.mark.parametrize("split", [False, True])
def test_class_folders_with_the_usual_clutter(tmp_path, split):
    inner = tmp_path / "Train" if split else tmp_path
    for name in (
        "owl/1.PNG",
        "owl/nested/2.jpeg",
        "train/3.png",
        "owl/.hidden.png",
        "__MACOSX/owl/1.png",
        ".cache/x/1.png",
    ):
        put(inner / name)
    (inner / "owl/Thumbs.db").write_text("")
    (inner / "README.txt").write_text("")
    (inner / "empty").mkdir()
    (inner / "owl/loop").symlink_to(inner)
    if split:
        put(tmp_path / "val/owl/1.png")
        put(tmp_path / "test/unlabelled.png")
    dataset = open_dataset(tmp_path, Columns())
    assert dataset.train.samples.items(dataset.train.rows) == ["owl/1.PNG", "owl/nested/2.jpeg", "train/3.png"]
    assert labels_of(dataset.train) == ["owl", "owl", "train"]
    assert (dataset.test is not None, dataset.traits.ordered) == (split, False)


def test_a_folder_without_labels(tmp_path):
    with pytest.raises(InputError, match="holds no pictures"):
        open_dataset(tmp_path, Columns())
    put(tmp_path / "loose.png")
    with pytest.raises(InputError, match=r"loose\.png has no label"):
        open_dataset(tmp_path, Columns())


def test_parts_under_other_names_are_not_taken_for_classes(tmp_path):
    for part in "seg_train", "seg_test":
        put(tmp_path / part / "owl/1.png")
    with pytest.raises(InputError, match="look like parts rather than classes"):
        open_dataset(tmp_path, Columns())


def test_16_bits_of_which_8_are_used(tmp_path):
    put(tmp_path / "dark.png", Image.fromarray(np.full((8, 8), 220, np.uint16)))
    assert "would be black" in read(tmp_path)[1][0]
