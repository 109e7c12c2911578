from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from torch import nn

import lowbit_bench as lb
from lowbit_bench.data.dataset import Split
from lowbit_bench.models.masks import weighted_layers
from lowbit_bench.recipes import Contrastive, Job, Views, load_weights, weights_bytes
from lowbit_bench.recipes.contrastive import probes, sharing
from lowbit_bench.store import Reader
from tests.training.cases import CPU, accuracy, agreement, digits, stock_brevitas

SMALL = {"epochs": 2, "batch_size": 64, "hidden": 32, "projection": 16, "tune_epochs": 1}
SMALL["views"] = Views(min_area=0.7, flip=0)
X, Y = digits().train.x, digits().train.y
DATA = lb.data.arrays(X[:256], Y[:256], val=(X[256:320], Y[256:320]), test=(X[320:330], Y[320:330]))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOWBIT_BENCH_CACHE", str(tmp_path))
    return tmp_path / "pretraining"


@pytest.fixture
def no_picture(monkeypatch):
    """t-SNE would take most of these tests' time."""
    monkeypatch.setattr(probes, "embedding", lambda x: x[:, :2].numpy())


def network(bits=None):
    torch.manual_seed(0)
    return lb.models.convnet(width=0.125, channels=1, weight_bits=bits, act_bits=bits)


def fit(model=None, data=DATA, seed=0, report=lambda epoch: None, **options):
    job = Job(data, CPU, seed, report=report)
    return Contrastive(**SMALL | options).fit(model or network(), job)


@pytest.mark.parametrize("loss", ["simclr", "sogclr", "isogclr"])
def test_each_loss_improves_on_a_random_encoder(loss, no_picture):
    options = {"data": digits(), "loss": loss, "labels": 0.05, "lr": 0.3}
    trained, random = fit(epochs=5, **options), fit(epochs=0, **options)
    assert trained.notes["top1"] > random.notes["top1"] + 0.1
    assert trained.notes["top5"] > trained.notes["top1"] == accuracy(trained.model)
    assert ("temperatures" in trained.arrays) == (loss == "isogclr")


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda: network(4), {}),
        (lambda: network(8), {"tune_epochs": 0}),
        (lambda: network(4), {"quantize": "during", "prune": 0.25, "sparsity": 0.25}),
        (lambda: lb.quantize(network()), {}),
        (stock_brevitas, {}),
    ],
)
def test_compressed_models_lower_and_load(build, options, no_picture):
    curve = []
    trained = fit(build(), report=curve.append, **options)
    assert trained.notes["top1"] == curve[-1].accuracy > 0.4
    assert [point.epoch for point in curve] == [1, 2, 3, 4][: 3 + options.get("tune_epochs", 1)]
    assert agreement(trained.model, DATA) > 0.97
    loaded = load_weights(build(), weights_bytes(trained.model))
    assert accuracy(loaded, DATA) == trained.notes["top1"]
    if "prune" in options:
        *body, head = weighted_layers(trained.model).values()
        assert (head.in_features, head.out_features) == (24, 10)
        assert all(layer.weight_mask.mean() == pytest.approx(0.75, abs=0.02) for layer in body)


class Interrupted(Exception):
    pass


def interrupt(epoch):
    raise Interrupted


def test_resumed_and_reused_runs_equal_a_fresh_one(cache, no_picture):
    def run(**options):
        return fit(network(4), quantize="during", **options)

    with pytest.raises(Interrupted):
        run(report=interrupt)
    resumed, reused = run(), run()
    (file,) = cache.glob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-9])  # a damaged file is made again
    fresh = run()
    assert [trained.notes["reused_epochs"] for trained in (resumed, reused, fresh)] == [1, 2, 0]
    for trained in (resumed, reused):
        assert weights_bytes(trained.model) == weights_bytes(fresh.model)
        assert np.array_equal(trained.arrays["temperatures"], fresh.arrays["temperatures"])


class Wired(nn.Module):
    def __init__(self, shortcut):
        super().__init__()
        torch.manual_seed(0)
        self.shortcut, self.first, self.last = shortcut, nn.Linear(64, 64), nn.Linear(64, 10)

    def forward(self, x):
        x = x.flatten(1)
        y = self.first(x).relu()
        return self.last(y + (x if self.shortcut else y)).log_softmax(1)


def test_only_the_same_pretraining_is_shared():
    def key(model=None, data=DATA, seed=0, **options):
        essentials = Contrastive(**options).essentials()
        return sharing.key_for(essentials, model or network(), Job(data, CPU, seed))

    assert key() == key(labels=0.1, prune=0.5, tune_epochs=0)
    assert key(loss="simclr") == key(loss="simclr", gamma=0.5, rho=0.1)
    assert key(network(2)) == key(network(2))
    loaded = network()
    nn.init.ones_(loaded.conv1.weight)
    models = [loaded, network().requires_grad_(False), network(2), network(4), Wired(0), Wired(1)]
    keys = [key(), key(seed=1), key(data=digits()), *map(key, models), key(views=Views(flip=0))]
    keys += [key(**{name: 0.2}) for name in ("temperature", "gamma", "rho", "eta", "beta", "lr")]
    assert len(set(keys)) == len(keys)


def test_a_second_worker_waits_for_the_first():
    def second():
        with sharing.held("key") as checkpoint:
            return checkpoint.curve

    with ThreadPoolExecutor() as pool:
        with sharing.held("key"):
            waiting = pool.submit(second)
            with pytest.raises(TimeoutError):
                waiting.result(timeout=0.1)
        assert waiting.result() == []


def test_unlabelled_images_are_trained_on_and_labels_are_not(no_picture):
    data = lb.data.with_unlabelled(DATA, X[400:500])
    trained = fit(network(), data, labels=0.5, prune=0.25)
    assert trained.notes["labels"] == pytest.approx(128, abs=5)
    assert trained.arrays["temperature_labels"].tolist() == [*DATA.train.y, *[-1] * 100]
    assert (trained.arrays["temperatures"] != 0.5).all()
    relabelled = replace(data, train=Split(data.train.x, np.roll(data.train.y, 1)), test=None)
    relabelled = replace(relabelled, fingerprint="other")
    other = fit(network(), relabelled, labels=0.5, prune=0.25)
    assert torch.equal(other.model.conv4.weight, trained.model.conv4.weight)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=60), st.floats(0.01, 1))
@settings(derandomize=True, deadline=None, max_examples=40)
def test_label_shares_are_stratified_and_nested(labels, share):
    y = np.array(labels)
    rows = probes.share_of_rows(y, share)
    assert set(y[rows]) == set(y)
    assert np.abs(np.bincount(y[rows]) - share * np.bincount(y)).max() < 1
    assert set(probes.share_of_rows(y, share / 2)) <= set(rows)


def test_the_linear_head_is_scikit_learns_logistic_regression():
    x = DATA.train.x.reshape(256, -1).astype(np.float32) + 1000
    head = nn.Linear(64, 10)
    probes.fit_head(head, torch.tensor(x), torch.tensor(DATA.train.y))
    scaled = (x - x.mean(0)) / (x - x.mean(0)).std()
    theirs = LogisticRegression(C=0.1, tol=1e-6, max_iter=500).fit(scaled, DATA.train.y)
    ours = head(torch.tensor(x)).softmax(1).detach()
    np.testing.assert_allclose(ours, theirs.predict_proba(scaled), atol=2e-3)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_few_or_equal_features_still_give_a_picture(count):
    points = probes.embedding(torch.ones(count, 4))
    assert points.shape == (count, 2) and np.isfinite(points).all()


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "moco"},
        {"temperature": 0},
        {"gamma": 0},
        {"beta": 1.5},
        {"batch_size": 1},
        {"labels": 0},
        {"labels": 10},
        {"quantize": True},
        {"min_temperature": 0.8},
        {"views": None},
        {"tune_epochs": 0, "sparsity": 0.5},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(lb.LowbitError, match=f"Contrastive: {next(iter(options))} "):
        Contrastive(**options)


def test_models_and_data_that_do_not_suit_are_refused(no_picture):
    assert fit(Wired(True)).notes["top1"] > 0.5  # a final softmax does no harm
    for tail in (nn.BatchNorm1d(10), nn.Linear(10, 10, bias=False)):
        with pytest.raises(lb.LowbitError, match="ends in a linear layer with a bias"):
            fit(network().append(tail))
    with pytest.raises(lb.LowbitError, match="needs images"):
        fit(data=lb.data.checkerboard())
    for epochs in (0, 1):
        with pytest.raises(lb.LowbitError, match="has 10 classes"):
            fit(lb.models.convnet(3, channels=1, width=0.125), epochs=epochs)


def test_a_sweep_pretrains_once_and_stores_the_pictures(tmp_path, cache):
    sweep = lb.Sweep(
        name="few-labels",
        data=DATA,
        space={"bits": [4, 8], "labels": [0.5]},
        model=lambda p: lb.models.convnet(width=0.125, channels=1, weight_bits=p["bits"]),
        recipe=lambda p: Contrastive(labels=p["labels"], **SMALL),
        targets=["onnxruntime"],
        trials=2,
    )
    lb.run(sweep, db=tmp_path / "runs.db", workers=0)
    frame = lb.results(db=tmp_path / "runs.db")
    assert frame.state.tolist() == ["complete"] * 3
    assert (frame.accuracy - frame.trained_accuracy).abs().max() < 0.02
    assert len(list(cache.glob("*.safetensors"))) == 1
    with Reader(tmp_path / "runs.db") as store:
        arrays = store.arrays("few-labels", int(frame.trial.max()))
    assert arrays["embedding"].shape == (64, 2)
    assert np.array_equal(arrays["embedding_labels"], DATA.val.y[arrays["embedding_rows"]])
    assert arrays["temperatures"].shape == (256,)
