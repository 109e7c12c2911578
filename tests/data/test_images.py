import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from lowbit_bench import data
from lowbit_bench.data import pixels
from lowbit_bench.errors import LowbitError

PICTURE = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def fill(folder, classes=("cat", "train"), count=10, mode="RGB"):
    """The first pixel of each image tells its class and number."""
    for label, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            image = Image.new(mode, (6, 4), (100 * label + number,) * len(mode))
            image.save(folder / name / f"{number}.png")
    return folder


def test_class_folders_are_split_and_stray_files_change_nothing(tmp_path, capsys):
    clean = data.image_folder(fill(tmp_path))
    assert (clean.classes, clean.shape, len(clean.train)) == (("cat", "train"), (3, 4, 6), 16)
    assert np.array_equal(clean.train.x[:, 0, 0, 0] // 100, clean.train.y)
    fill(tmp_path, [".ipynb_checkpoints", "__MACOSX"], 1)
    for stray in ("cat/._0.png", "cat/Thumbs.db", "cat/photo.heic"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "cat/3.png").rename(tmp_path / "cat/3.PNG")
    assert data.image_folder(tmp_path).fingerprint == clean.fingerprint
    assert "Left out 1 file" in capsys.readouterr().err


def test_split_folders_and_groups(tmp_path):
    fill(tmp_path / "train", mode="L")
    fill(tmp_path / "Test", ["train"], 3, mode="L")
    found = data.image_folder(tmp_path, size=(2, 3), groups=lambda f: f.parts[-3] + f.stem)
    assert (found.shape, found.test.y.tolist()) == ((1, 2, 3), [1, 1, 1])
    assert not set(found.val.x.ravel() % 100) & set(found.train.x.ravel() % 100)
    with pytest.raises(LowbitError, match="in both"):
        data.image_folder(tmp_path, groups=lambda file: file.stem)


def test_mixed_sizes_and_modes_take_the_common_size_in_colour(tmp_path):
    fill(tmp_path, mode="L")
    Image.new("RGB", (30, 9), (1, 2, 3)).save(tmp_path / "cat/0.png")
    found = data.image_folder(tmp_path, val=tmp_path, test=tmp_path)
    assert found.shape == (3, 4, 6)
    assert found.test.x[:2, :, 0, 0].tolist() == [[1, 2, 3], [1, 1, 1]]


def test_images_are_decoded_again_only_after_a_change(tmp_path, monkeypatch):
    first = data.image_folder(fill(tmp_path)).fingerprint
    with monkeypatch.context() as patch:
        patch.delattr(pixels, "decode")
        assert data.image_folder(tmp_path).fingerprint == first
    Image.fromarray(PICTURE).save(tmp_path / "cat/4.png")
    assert data.image_folder(tmp_path).fingerprint != first


def test_pixels_are_those_that_a_viewer_shows(tmp_path):
    def read(image, **options):
        image.save(tmp_path / "a.png", **options)
        return pixels.decode(str(tmp_path / "a.png"), "RGB", (4, 6)).transpose(1, 2, 0)

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert np.array_equal(read(Image.fromarray(np.rot90(PICTURE)), exif=exif), PICTURE)
    assert list(pixels.survey([str(tmp_path / "a.png")])[0]) == [(4, 6)]
    deep = Image.fromarray(PICTURE[..., 0].astype(np.uint16) * 257)
    assert np.array_equal(read(deep)[..., 1], PICTURE[..., 0])
    assert np.array_equal(read(Image.fromarray(PICTURE).quantize()), PICTURE)
    assert (read(Image.new("RGBA", (6, 4))) == 255).all()


def test_faults_name_the_file_or_folder(tmp_path):
    with pytest.raises(LowbitError, match="absent"):
        data.image_folder(tmp_path / "absent")
    with pytest.raises(LowbitError, match="one subfolder"):
        data.image_folder(fill(tmp_path) / "cat")
    damaged = tmp_path / "cat/4.png"
    damaged.write_bytes(damaged.read_bytes()[:45])
    with pytest.raises(LowbitError, match=r"4\.png cannot be read"):
        data.image_folder(tmp_path)
    (tmp_path / "dog").mkdir()
    with pytest.raises(LowbitError, match="dog holds no images"):
        data.image_folder(tmp_path)


X, Y = torch.rand(40, 2, 3, generator=torch.Generator().manual_seed(0)), torch.arange(40) % 2


class Stream(IterableDataset):
    def __init__(self, noise=0):
        self.noise = noise

    def __iter__(self):
        return zip(X + self.noise * torch.rand(1), Y.tolist(), strict=True)


def test_torch_sets_equal_their_arrays():
    expected = data.arrays(X, Y).fingerprint
    assert data.from_torch(TensorDataset(X, Y)).fingerprint == expected
    assert data.from_torch(Stream()).fingerprint == expected


def test_a_torch_set_keeps_its_class_names_and_bytes():
    class Pictures(list):
        classes = ("yes", "no")

    whole = Pictures((Image.fromarray(PICTURE), i % 2) for i in range(30))
    found = data.from_torch(Subset(whole, range(20)), test=whole)
    assert (found.classes, len(found.test)) == (("yes", "no"), 30)
    assert np.array_equal(found.test.x[0], PICTURE.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Stream(noise=1), "differs each time"),
        (TensorDataset(X), "not an .x, label. pair"),
        (TensorDataset(X, X), "single class"),
        (DataLoader(TensorDataset(X, Y)), "DataLoader"),
        ([(X[0], 0), (X[0, 0], 1)], "Item 1"),
        ([], "empty"),
    ],
)
def test_unusable_torch_sets_are_named(dataset, message):
    with pytest.raises(LowbitError, match=message):
        data.from_torch(dataset)
