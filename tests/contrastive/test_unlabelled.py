import pickle

import numpy as np
import pytest
from PIL import Image

import lowbit_bench as lb
from lowbit_bench.data import mapped

RANDOM = np.random.default_rng(0)
X, MORE = RANDOM.integers(0, 256, (2, 40, 3, 6, 5), np.uint8)
DATA = lb.data.arrays(X, np.arange(40) % 2)


def test_images_follow_the_training_split_and_change_only_the_fingerprint():
    data = lb.data.with_unlabelled(DATA, MORE)
    assert np.array_equal(data.pretrain.x, np.concatenate([DATA.train.x, MORE]))
    assert data.pretrain.y.tolist() == [*DATA.train.y, *[-1] * 40]
    assert data.train is DATA.train
    others = [DATA, lb.data.with_unlabelled(DATA, MORE[1:]), lb.data.with_unlabelled(data, MORE)]
    assert data.fingerprint not in [other.fingerprint for other in others]
    assert len(others[2].pretrain) == len(DATA.train) + 80


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_validation_and_test_images_are_left_out(scale, capsys):
    data = lb.data.with_unlabelled(lb.data.arrays(X * scale, np.arange(40) % 2), X * scale)
    assert len(data.pretrain) == 2 * len(data.train)
    assert "Left out 8 copies" in capsys.readouterr().err


def test_a_folder_is_decoded_to_the_shape_of_the_set(tmp_path):
    (tmp_path / "deep").mkdir()
    Image.fromarray(MORE[0].transpose(1, 2, 0)).save(tmp_path / "a.png")
    Image.new("L", (20, 9), 7).save(tmp_path / "deep" / "b.png")
    (tmp_path / "notes.txt").touch()
    added = lb.data.with_unlabelled(DATA, tmp_path).pretrain.x[len(DATA.train) :]
    assert np.array_equal(added, [MORE[0], np.full((3, 6, 5), 7)])


def test_many_images_stay_on_disk(monkeypatch):
    monkeypatch.setattr(mapped, "MEMORY_LIMIT", 1000)
    data = lb.data.with_unlabelled(DATA, MORE)
    assert data.mapped_keys == [mapped.key_of(data.pretrain.x)]
    assert np.array_equal(pickle.loads(pickle.dumps(data)).pretrain.x[-40:], MORE)


@pytest.mark.parametrize("images", [MORE / 255, MORE.transpose(0, 2, 3, 1), MORE[:0], None])
def test_unlike_samples_are_refused(images):
    with pytest.raises(lb.LowbitError, match=r"must be uint8 of shape \(3, 6, 5\)"):
        lb.data.with_unlabelled(DATA, images)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(lb.LowbitError, match="holds no images"):
        lb.data.with_unlabelled(DATA, tmp_path)
