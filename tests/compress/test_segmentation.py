"""Masks from their folders to the figures in a record."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import jaccard_score
from torch.nn import functional

import lowbit_bench as lb
from lowbit_bench import metrics
from lowbit_bench.data import Crop, Flip, from_masks, segmentation_folder
from lowbit_bench.errors import LowbitError
from lowbit_bench.graph import reference
from lowbit_bench.lowering import lower
from lowbit_bench.metrics import IGNORED
from lowbit_bench.models.segmenters import fcn32s, segnet
from lowbit_bench.recipes import Job, predict
from lowbit_bench.recipes.batches import Feed
from lowbit_bench.recipes.losses import Supervised

CPU = torch.device("cpu")
COLOURS = np.array([[250, 0, 0], [0, 250, 0], [0, 0, 250], [0, 0, 0]], np.uint8)


def write(images, masks, count, *, void=255, palette=False, first=0):
    """Frames of 32 x 64 in which a pixel's colour tells its class; black has none."""
    images.mkdir(parents=True, exist_ok=True)
    masks.mkdir(parents=True, exist_ok=True)
    for i in range(first, first + count):
        classes = np.random.default_rng(i).permutation(8).reshape(2, 4) % 4
        classes = classes.repeat(16, 0).repeat(16, 1)
        Image.fromarray(COLOURS[classes]).save(images / f"{i}.png")
        mask = Image.fromarray(np.where(classes == 3, void, classes).astype(np.uint8))
        if palette:
            mask.putpalette(np.random.default_rng(0).bytes(768))
        mask.save(masks / f"{i}.png")


def flat(folder, count=10, **options):
    write(folder / "images", folder / "masks", count, **options)
    return folder


def labels_from_colours(x):
    return np.where(x.any(1), x.argmax(1), IGNORED)


def assert_aligned(data, sizes):
    assert [len(split) for split in (data.train, data.val, data.test)] == sizes
    for split in (data.train, data.val, data.test):
        assert np.array_equal(split.y, labels_from_colours(split.x))


@pytest.mark.parametrize("layout", [("{}/images", "{}/masks"), ("{}", "{}annot")])
def test_camvid(tmp_path, layout):
    for first, (part, count) in enumerate({"train": 4, "val": 2, "test": 3}.items()):
        write(*(tmp_path / name.format(part) for name in layout), count, void=3, first=9 * first)
    assert_aligned(segmentation_folder(tmp_path, ignore=3), [4, 2, 3])
    with pytest.raises(LowbitError, match=r"png holds the value 3.*ignore=3"):
        segmentation_folder(tmp_path, classes=["red", "green", "blue"])


def test_voc(tmp_path):
    write(tmp_path / "JPEGImages", tmp_path / "SegmentationClass", 12, palette=True)
    (tmp_path / "SegmentationClass/11.png").unlink()
    assert_aligned(segmentation_folder(tmp_path), [9, 1, 1])
    lists = tmp_path / "ImageSets/Segmentation"
    lists.mkdir(parents=True)
    (lists / "train.txt").write_text("0\n1\n2\n3\n4\n")
    (lists / "val.txt").write_text("5\n6\n")
    assert_aligned(segmentation_folder(tmp_path), [4, 2, 1])


def test_resizing_invents_no_class(tmp_path):
    data = segmentation_folder(flat(tmp_path), size=(13, 21), ignore=[1, 255])
    assert data.classes == ("0", "2") and data.train.y.shape == (8, 13, 21)
    assert set(np.unique(data.train.y)) == {IGNORED, 0, 1}


def test_a_changed_mask_is_read_again(tmp_path):
    before = segmentation_folder(flat(tmp_path)).fingerprint
    Image.new("L", (64, 32), 1).save(tmp_path / "masks/0.png")
    assert segmentation_folder(tmp_path).fingerprint != before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda mask: mask.unlink(), "lacks 1 file"),
        (lambda mask: Image.new("RGB", (64, 32)).save(mask), "grey or palette PNG"),
        (lambda mask: Image.new("L", (64, 32)).save(mask, "JPEG"), "grey or palette PNG"),
        (lambda mask: Image.new("L", (32, 64)).save(mask), "but its image"),
        (lambda mask: mask.write_text("?"), "cannot be read"),
    ],
)
def test_bad_masks(tmp_path, spoil, message):
    spoil(flat(tmp_path) / "masks/4.png")
    with pytest.raises(LowbitError, match=message):
        segmentation_folder(tmp_path)


def test_refusals(tmp_path, monkeypatch):
    with pytest.raises(LowbitError, match="folders images and masks"):
        segmentation_folder(tmp_path)
    with pytest.raises(LowbitError, match="only Crop and Flip"):
        segmentation_folder(flat(tmp_path), augment=lambda x: x.flip(2))
    monkeypatch.setattr(from_masks, "MAX_SCORE_BYTES", 1000)
    with pytest.raises(LowbitError, match="smaller size"):
        segmentation_folder(tmp_path)


def test_metrics():
    labels = np.array([[[0, 0, 0, 1, 1, IGNORED]]])
    scores = np.eye(4)[[0, 0, 1, 1, 2, 3]].T[None, :, None]
    assert metrics.accuracy(scores, labels) == 3 / 5
    assert metrics.balanced_accuracy(scores, labels) == pytest.approx((2 / 3 + 1 / 2) / 2)
    assert metrics.mean_iou(scores, labels) == pytest.approx((2 / 3 + 1 / 3 + 0) / 3)
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=(3, 5, 4, 6)), rng.integers(0, 4, (3, 4, 6))
    expected = jaccard_score(labels.ravel(), scores.argmax(1).ravel(), average="macro")
    assert metrics.mean_iou(scores, labels) == pytest.approx(expected)


def test_masks_move_with_their_images(tmp_path):
    data = segmentation_folder(flat(tmp_path), augment=[Crop(8), Flip()])
    batch = next(Feed(data, data.train, CPU).in_order())

    def compare(scores, labels):
        assert np.array_equal(labels, labels_from_colours(scores.numpy()))
        assert not torch.equal(labels, batch.y)
        return torch.ones(1)

    torch.manual_seed(0)
    assert Supervised(Job(data, CPU, 0), compare)(torch.nn.Identity(), batch) == 1
    unlabelled = batch._replace(y=torch.full_like(batch.y, IGNORED))
    assert Supervised(Job(data, CPU, 0), None)(torch.nn.Identity(), unlabelled) == 0


def test_fcn_enlarges_bilinearly():
    model, x = fcn32s(2, width=0.01), torch.rand(1, 2, 5, 6)
    expected = functional.interpolate(x, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(
        *(y[..., 1:-1, 1:-1] for y in (model.up1_blend(model.up1(x)), expected))
    )


@pytest.mark.parametrize("make", [fcn32s, segnet])
@pytest.mark.parametrize("bits", [4, 32])
def test_networks_lower(tmp_path, make, bits):
    data = segmentation_folder(flat(tmp_path))
    torch.manual_seed(0)
    model = make(3, width=1 / 32, weight_bits=bits, act_bits=bits)
    model = lb.recipes.QAT(epochs=1).fit(model, Job(data, CPU, 0)).model
    expected, found = (
        predict(model, data, data.val, CPU),
        reference.run(lower(model, data), data.val.x),
    )
    assert found.shape == (1, 3, 32, 64)
    assert np.mean(found.argmax(1) == expected.argmax(1)) > 0.99


def test_a_size_that_the_network_cannot_take(tmp_path):
    data = segmentation_folder(flat(tmp_path), size=(40, 64))
    with pytest.raises(LowbitError, match=r"\(3, 32, 64\)"):
        lb.recipes.QAT(epochs=1).fit(segnet(3, width=1 / 32), Job(data, CPU, 0))
