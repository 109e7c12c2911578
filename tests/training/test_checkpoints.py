"""A trial that is cut off goes on from its checkpoint, to the very same model."""

import pytest

from lowbit_bench.paths import cache_dir
from lowbit_bench.recipes import QAT, Job, qat, weights_bytes
from tests.training.cases import CPU, branching, digits, small_mlp


class CutOff(Exception):
    pass


@pytest.mark.parametrize("last", [1, 2])
@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda: small_mlp(dropout=0.1), {}),
        (small_mlp, {"prune": 0.5, "sparsity": 0.5}),
        (small_mlp, {"accumulator_bits": 9}),
        (branching, {"prune": 0.25}),
    ],
)
def test_a_resumed_training_equals_an_unbroken_one(build, options, last, monkeypatch):
    def fit(key, report):
        recipe = QAT(epochs=3, batch_size=256, **options)
        return recipe.fit(build(), Job(digits(), CPU, 0, report=report, key=key))

    def cut_off(point):
        before.append(point)
        if point.epoch == last:
            raise CutOff

    monkeypatch.setattr(qat, "CHECKPOINT_S", 0)
    before, after, other = [], [], []
    with pytest.raises(CutOff):
        fit("trial", cut_off)
    unbroken, resumed = fit("another", other.append), fit("trial", after.append)
    assert after[:last] == before != other[:last]  # the same seconds: they did not run again
    assert weights_bytes(resumed.model) == weights_bytes(unbroken.model)
    assert resumed.notes == unbroken.notes
    assert not list(cache_dir("checkpoints").iterdir())
