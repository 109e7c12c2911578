import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from lowbit_bench import data
from lowbit_bench.data import mapped
from lowbit_bench.data.splitting import split_rows
from lowbit_bench.errors import LowbitError

X = np.random.default_rng(0).normal(5, 3, (100, 3))
Y = np.arange(100) % 4
BYTES = np.random.default_rng(0).integers(0, 256, (100, 3, 6, 5), np.uint8)
SHARES = {"val": 0.2, "test": 0.1}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 200), min_size=2, max_size=8))
def test_splits_part_the_rows_with_each_class_in_proportion(counts):
    assume(sum(counts) >= 2 * len(counts) + 2)
    y = np.repeat(range(len(counts)), counts)
    rows = split_rows(y, SHARES)
    assert sorted(np.concatenate(list(rows.values()))) == list(range(len(y)))
    assert set(y[rows["train"]]) == set(y)
    for part, share in SHARES.items():
        found = np.bincount(y[rows[part]], minlength=len(counts))
        assert np.abs(found - share * np.array(counts)).max() < 3


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(8, 60))
def test_no_group_straddles_a_split(seed, count):
    rng = np.random.default_rng(seed)
    y, groups = rng.integers(0, 3, 300), rng.integers(0, count, 300).astype(str)
    seen = [set(groups[rows]) for rows in split_rows(y, SHARES, groups).values()]
    assert all(seen)
    assert sum(map(len, seen)) == len(set(groups))


def test_rows_keep_their_labels_and_given_sets_their_order():
    names = np.array(["pear", "fig", "äpfel", "kiwi"])
    found = data.arrays(np.arange(100), names[Y], test=([7, 2], ["kiwi", "äpfel"]))
    assert found.classes == ("fig", "kiwi", "pear", "äpfel")
    assert (len(found.train), len(found.val), found.test.x.tolist()) == (90, 10, [[7], [2]])
    for split in (found.train, found.val, found.test):
        assert list(np.array(found.classes)[split.y]) == list(names[split.x[:, 0].astype(int) % 4])


@pytest.mark.parametrize(
    ("y", "classes", "names", "positions"),
    [
        ([10, 2], None, ("2", "10"), [1, 0]),
        ([1.0, -1.0], None, ("-1", "1"), [1, 0]),
        ([True, False], None, ("False", "True"), [1, 0]),
        ([2, 0], ["a", "b", "c"], ("a", "b", "c"), [2, 0]),
        ([3, 7], ["7", "3"], ("7", "3"), [1, 0]),
        (["a", "b"], ["b", "a"], ("b", "a"), [1, 0]),
    ],
)
def test_labels_become_positions(y, classes, names, positions):
    found = data.arrays(X, y * 50, test=(X[:2], y), classes=classes)
    assert (found.classes, found.test.y.tolist()) == (names, positions)


def test_default_normalisation_scales_bytes_and_leaves_floats():
    images, table = data.arrays(BYTES, Y), data.arrays(torch.tensor(X), torch.tensor(Y))
    raw = torch.tensor(images.val.x)
    assert torch.equal(images.normalize(raw), raw / 255)
    assert torch.equal(table.normalize(torch.tensor(table.val.x)), torch.tensor(table.val.x))


def test_mean_and_std_for_bytes_apply_after_scaling():
    found = data.arrays(BYTES, Y, normalize=((0.1, 0.2, 0.3), 0.5))
    raw = torch.tensor(found.val.x)
    expected = (raw / 255 - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 0.5
    torch.testing.assert_close(found.normalize(raw), expected)


def test_standardising_uses_the_training_split_alone():
    x = np.column_stack([X[:, 0] + 1e5, np.full(100, 0.1)])
    found = data.arrays(x, Y, val=(x * 9, Y), normalize="standard")
    np.testing.assert_allclose(found.mean, found.train.x.mean(0, np.float64), rtol=1e-6)
    np.testing.assert_allclose(found.std, [found.train.x[:, 0].std(dtype=np.float64), 1], rtol=1e-6)


def test_the_fingerprint_follows_all_that_changes_a_result():
    changed = BYTES.copy()
    changed[50, 1, 2, 3] ^= 1
    variants = [
        {}, {"x": changed}, {"y": Y[::-1]}, {"val": 0.2}, {"normalize": "none"},
        {"classes": list("abcd")}, {"augment": data.Crop(1)}, {"augment": data.Crop(2)},
        {"augment": lambda x: x + 1}, {"augment": lambda x: x + 2},
    ]  # fmt: skip
    prints = [data.arrays(**{"x": BYTES, "y": Y} | variant).fingerprint for variant in variants]
    assert len(set(prints)) == len(variants)
    assert data.arrays(np.asfortranarray(BYTES), Y, name="other").fingerprint == prints[0]
    assert data.arrays(BYTES, Y, augment=lambda x: x + 2).fingerprint == prints[-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.where(X[41, 2] == X, np.nan, X)}, r"x\[41, 2\] is missing"),
        ({"x": X * 1e40}, "too large for float32"),
        ({"x": np.ma.masked_greater(X, 9)}, "masked"),
        ({"x": pd.DataFrame({"a": pd.array([None] + [1] * 99), "b": X[:, 0]})}, "missing|numbers"),
        ({"x": [[1], [1, 2]]}, "not an array of numbers"),
        ({"x": X[:0], "y": []}, "no samples"),
        ({"y": Y[1:]}, "100 samples but 99 labels"),
        ({"y": ["a", "b", "a", float("nan")] * 25}, r"y\[3\] is missing"),
        ({"y": pd.Series(["a", None, "b", "b"] * 25)}, r"y\[1\] is missing"),
        ({"y": X[:, 0]}, "whole numbers or text"),
        ({"y": np.eye(4)[Y]}, "argmax"),
        ({"y": np.zeros(100)}, "Two or more"),
        ({"y": np.arange(100)}, "too few to split"),
        ({"val": (X[:1], [9])}, "val set has the label '9'"),
        ({"val": (X[:, :2], Y)}, r"shape \(2,\)"),
        ({"val": None}, "share"),
        ({"val": 0.6, "test": 0.4}, "less than 1"),
        ({"groups": Y[1:]}, "99 groups"),
        ({"normalize": (0, 0)}, "above 0"),
        ({"normalize": "minmax"}, "minmax"),
        ({"x": BYTES, "normalize": (120, 60)}, "Divide by 255"),
        ({"augment": data.Flip()}, "height, width"),
        ({"x": BYTES, "augment": data.Crop(5)}, "0 to 4"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(LowbitError, match=message):
        data.arrays(**{"x": X, "y": Y} | change)


@pytest.fixture
def all_is_large(monkeypatch, tmp_path):
    monkeypatch.setenv("LOWBIT_BENCH_CACHE", str(tmp_path / "driver"))
    small = data.arrays(BYTES, Y)
    monkeypatch.setattr(mapped, "MEMORY_LIMIT", 0)
    monkeypatch.setattr(mapped, "CHUNK_BYTES", 500)
    return small


def test_a_mapped_set_equals_one_in_memory_and_is_written_once(all_is_large, monkeypatch):
    large = data.arrays(BYTES, Y)
    assert isinstance(large.train.x, np.memmap)
    assert np.array_equal(large.train.x, all_is_large.train.x)
    assert large.fingerprint == all_is_large.fingerprint
    assert mapped.digest(large.train.x[1:]) != mapped.digest(large.train.x)
    monkeypatch.delattr(mapped, "save")
    assert data.arrays(BYTES, Y).mapped_keys == large.mapped_keys


def test_a_mapped_set_travels_as_keys_beside_its_files(all_is_large, monkeypatch, tmp_path):
    large = data.arrays(BYTES, Y)
    message, files = pickle.dumps(large), {key: mapped.load(key) for key in large.mapped_keys}
    assert len(message) < BYTES.nbytes / 3
    monkeypatch.setenv("LOWBIT_BENCH_CACHE", str(tmp_path / "node"))
    with pytest.raises(LowbitError, match="cached data"):
        pickle.loads(message)
    for key, x in files.items():
        assert mapped.save(mapped.chunks(x), x.shape, x.dtype) == key
    assert np.array_equal(pickle.loads(message).train.x, large.train.x)


def test_a_cut_off_cache_file_is_made_again(all_is_large):
    mapped.path(data.arrays(BYTES, Y).mapped_keys[0]).write_bytes(b"\x93NUMPY")
    assert np.array_equal(data.arrays(BYTES, Y).train.x, all_is_large.train.x)


def test_data_beyond_the_disk_is_refused_before_any_is_written():
    with pytest.raises(LowbitError, match="larger disk"):
        mapped.save([], (2**60,), np.dtype(np.uint8))


def test_crop_and_flip_draw_for_each_image():
    torch.manual_seed(0)
    image = torch.arange(60.0).reshape(2, 6, 5)
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)), "reflect")
    crops = [padded[:, top : top + 6, left : left + 5] for top in range(3) for left in range(3)]
    expected = {view.tobytes() for crop in crops for view in (crop, crop[..., ::-1])}
    found = data.arrays(BYTES, Y, augment=[data.Crop(1), data.Flip()])
    augment = pickle.loads(pickle.dumps(found)).augment
    assert {x.tobytes() for x in augment(image.expand(400, -1, -1, -1)).numpy()} == expected
    assert augment(torch.empty(4, 2, 6, 5, device="meta")).device.type == "meta"


def test_loading_does_not_import_torch():
    code = (
        "import sys, lowbit_bench as lb; lb.data.checkerboard(); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
