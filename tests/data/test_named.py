import gzip
import hashlib
import io
import socket
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from lowbit_bench import data
from lowbit_bench.data import download, named
from lowbit_bench.errors import LowbitError

SOURCE = download.Source("toy", "", {"a.gz": hashlib.sha256(b"content").hexdigest()})


@pytest.fixture
def empty(tmp_path, monkeypatch):
    """A data folder with nothing in it. The tests' mirror is a closed port."""
    monkeypatch.setenv("LOWBIT_BENCH_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    (tmp_path / "mirror/toy").mkdir(parents=True)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv(
            "LOWBIT_BENCH_MIRROR", f"http://me:secret@127.0.0.1:{server.server_port}"
        )
        yield tmp_path / "mirror/toy"
        server.shutdown()


def test_a_file_is_downloaded_once(empty, mirror):
    (mirror / "a.gz").write_bytes(gzip.compress(b"content"))
    assert SOURCE.read() == [b"content"]
    (mirror / "a.gz").unlink()
    assert SOURCE.read() == [b"content"]


@pytest.mark.parametrize("served", [None, b"<html>Log in", gzip.compress(b"other", mtime=0)])
def test_a_bad_download_leaves_nothing(empty, mirror, served):
    if served:
        (mirror / "a.gz").write_bytes(served)
    with pytest.raises(download.NotAvailable, match=r"a\.gz") as raised:
        SOURCE.read()
    assert "secret" not in str(raised.value)
    assert not list((empty / "toy").iterdir())


def test_a_silent_host_is_given_up(empty, monkeypatch):
    monkeypatch.setattr(download, "_ANSWER_WITHIN_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("LOWBIT_BENCH_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(LowbitError, match="does not answer"):
            SOURCE.read()


def test_a_file_that_a_browser_unpacked_is_found(empty):
    (empty / "toy").mkdir(parents=True)
    (empty / "toy/a").write_bytes(b"content")
    assert SOURCE.read() == [b"content"]


def test_missing_mnist_names_the_files_and_the_folder(empty):
    with pytest.raises(LowbitError) as raised:
        data.mnist()
    assert all(text in str(raised.value) for text in (*named.MNIST.files, str(empty / "mnist")))


def test_the_stand_in_says_what_it_is(empty, capsys):
    found = data.mnist(allow_stand_in=True)
    assert (found.name, found.stand_in, found.shape) == ("mnist-5k", True, (1, 28, 28))
    assert np.bincount(found.train.y).tolist() == [400] * 10
    assert "5,000" in capsys.readouterr().err


def test_damaged_mnist_is_refused_and_not_stood_in_for(empty):
    (empty / "mnist").mkdir(parents=True)
    for file in named.MNIST.files:
        (empty / "mnist" / file).write_bytes(gzip.compress(b"other"))
    with pytest.raises(LowbitError, match="checksum"):
        data.mnist(allow_stand_in=True)


@pytest.mark.parametrize(
    ("name", "load", "first_labels"),
    [("mnist", data.mnist, [7, 2, 1, 0]), ("fashion-mnist", data.fashion_mnist, [9, 2, 1, 1])],
)
def test_the_real_sets(name, load, first_labels):
    if not download.data_folder(name).is_dir():
        pytest.skip(f"$LOWBIT_BENCH_DATA does not hold {name}/")
    found = load()
    assert [len(split) for split in (found.train, found.val, found.test)] == [54000, 6000, 10000]
    assert (found.name, found.stand_in, found.train.x.dtype) == (name, False, np.uint8)
    assert found.test.y[:4].tolist() == first_labels


def test_cifar_is_read_from_its_binary_layout(empty, monkeypatch):
    records = np.random.default_rng(0).integers(0, 2, (6, 4, 3073), np.uint8)
    names = [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]
    files = dict(zip(names, map(bytes, records), strict=True)) | {"batches.meta.txt": b"a\nb\n\n"}
    path = empty / "cifar10/cifar-10-binary.tar.gz"
    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w:gz") as archive:
        for name in sorted(files, reverse=True):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(files[name])
            archive.addfile(member, io.BytesIO(files[name]))
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setattr(named, "CIFAR10", replace(named.CIFAR10, files={path.name: checksum}))
    found = data.cifar10(prefer_jpeg=True)
    assert (found.name, found.classes, len(found.train)) == ("cifar10", ("a", "b"), 18)
    assert np.array_equal(found.val.y, records[4, 2:, 0])
    assert np.array_equal(found.test.x[3, 1, 0], records[5, 3, 1025:1057])


@pytest.mark.parametrize("rotation", [0, 30])
def test_the_checkerboard_follows_its_rule_up_to_noise(rotation):
    board = data.checkerboard(rotation=rotation)
    x, y = board.test.x.T
    turned = (x - 0.5 + 1j * (y - 0.5)) * np.exp(-1j * np.radians(rotation)) + 0.5 + 0.5j
    rule = (np.round(3 * turned.real) % 2) != (np.round(3 * turned.imag) % 2)
    assert 0.94 < np.mean(rule == board.test.y) < 0.97
    assert (board.test.x.shape, board.test.x.dtype) == ((20000, 2), np.float32)
    assert (board.mean.tolist(), board.std.tolist()) == ([0, 0], [1, 1])
    assert not set(map(tuple, board.test.x)) & set(map(tuple, board.train.x))
