"""Whole sweeps on a board that loses power midway."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from torch import nn

import lowbit_bench as lb
from lowbit_bench.errors import LowbitError
from lowbit_bench.graph import reference
from lowbit_bench.models.blocks import quantizer
from lowbit_bench.models.calibration import InputRange
from lowbit_bench.search import measurer
from lowbit_bench.store import Store
from tests.boards.conftest import ours, wait_until


def checksum(scores, labels=None):
    """As a metric, it takes every bit of the board's scores into the record."""
    return zlib.crc32((scores + 0).tobytes())  # -0.0 + 0 is 0.0


def model(p):
    bits = p["bits"]
    if p["kind"] == "mlp":
        return lb.models.mlp(64, [32], 4, weight_bits=bits, act_bits=bits)
    return nn.Sequential(
        InputRange(),
        quantizer(8),
        lb.models.conv2d(1, 8, 3, bits=bits, padding=1),
        nn.MaxPool2d(2),
        nn.BatchNorm2d(8),
        lb.models.activation(bits),
        lb.models.conv2d(8, 16, 3, bits=bits),
        nn.BatchNorm2d(16),
        lb.models.activation(bits),
        nn.Flatten(),
        lb.models.linear(64, 4, bits=bits),
    )


def sweep_on(board, **fields):
    rng, labels = np.random.default_rng(0), np.arange(300) % 4
    images = rng.integers(0, 128, (4, 1, 8, 8))[labels] + rng.integers(0, 128, (300, 1, 8, 8))
    return lb.Sweep(
        name="boards",
        data=lb.data.arrays(images.astype(np.uint8), labels),
        space={"kind": ["mlp", "cnn"], "bits": [1, 8]},
        model=model,
        recipe=lambda p: lb.recipes.QAT(epochs=1),
        targets=[board.url],
        metrics={"checksum": checksum},
        **fields,
    )


def cut_power_at(board, run, tmp_path, restart):
    """Returns a function that waits for that run of a runner, and kills the server under it."""
    runs = tmp_path / "runs"
    runs.touch()
    hang = f"[ $(wc -c <{runs}) = {run} ] && {board.busybox} sleep 60"
    board.before("env", f"[ -p /dev/stdin ] && echo >>{runs} && {hang}")

    def cut():
        wait_until(lambda: len(runs.read_text()) == run)
        board.kill()
        if restart:
            board.start()

    return cut


def assert_exact(rows, sweep, db):
    with Store(db) as store:
        for row in rows[~rows.baseline].itertuples():
            graph = store.artifact("boards", row.trial)
            assert row.checksum == checksum(reference.run(graph, sweep.data.val.x))
            assert row.test_checksum == checksum(reference.run(graph, sweep.data.test.x))


@pytest.mark.parametrize(("core", "runtime"), [("cortex-a72", "c-neon"), ("cortex-a8", "c-neon32")])
def test_a_sweep_is_exact_and_loses_nothing_to_a_restart(new_board, tmp_path, core, runtime):
    board, db = new_board(core), tmp_path / "db"
    sweep = sweep_on(board, trials=4)
    with ThreadPoolExecutor() as threads:
        cut = threads.submit(cut_power_at(board, 5, tmp_path, restart=True))
        rows = lb.run(sweep, db=db, workers=0)
    cut.result()
    assert board.logins == 2 and not ours(board)
    assert sorted(rows.trial) == list(range(5)) and rows.baseline.sum() == 1
    assert set(rows.state) == {"complete"} and set(rows.runtime) == {runtime}
    assert rows.emulated.all() and (rows.latency_s > 0).all()
    assert set(rows[~rows.baseline].params_kind) == {"mlp", "cnn"}
    assert np.allclose(rows.accuracy, rows.trained_accuracy, atol=0.04)
    assert_exact(rows, sweep, db)


def test_a_board_that_stays_away_is_caught_up_on_resume(new_board, tmp_path, monkeypatch):
    monkeypatch.setattr(measurer, "PATIENCE_S", 0.3)
    board, db = new_board("cortex-a72"), tmp_path / "db"
    sweep = sweep_on(board, trials=2, baseline=False)
    with ThreadPoolExecutor() as threads, pytest.raises(LowbitError, match="out of reach"):
        threads.submit(cut_power_at(board, 4, tmp_path, restart=False))
        lb.run(sweep, db=db, workers=0)
    before = lb.results("boards", db=db)
    assert before.trained_accuracy.notna().sum() == 2 and before.accuracy.notna().sum() == 1
    board.start()
    rows = lb.run(sweep, db=db, workers=0)
    assert list(rows.finished_at) == list(before.finished_at)  # nothing was trained again
    assert_exact(rows, sweep, db)
