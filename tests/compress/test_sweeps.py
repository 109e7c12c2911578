"""The learned recipes as sweeps: their children, their records, their pages and their examples."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import lowbit_bench as lb
from lowbit_bench import export
from lowbit_bench.paths import bundled
from lowbit_bench.recipes import DNAS, QAT, Contrastive, Job, TryAndLearn
from lowbit_bench.store import Reader
from tests.compress.test_pruning import BRIEF
from tests.compress.test_segmentation import flat
from tests.dashboard.test_pages import visit, words
from tests.training.cases import CPU, accuracy, digits

IN_FLOAT = {"weight_bits": 32, "act_bits": 32}


def small(p):
    return lb.models.convnet(width=0.125, channels=1, **IN_FLOAT)


def run(db, recipe, **changes):
    declared = {"name": "s", "data": digits(), "space": {"n": [1, 2]}, "model": small, "trials": 1}
    return lb.run(lb.Sweep(recipe=recipe, **declared | changes), db=db, workers=0)


def test_a_pruning_trial_brings_its_comparison_which_does_not_count_as_a_trial(tmp_path):
    def recipe(p):
        return TryAndLearn(bound=30 * p["n"], agent_lr=0.5, float_recipe=QAT(epochs=2), **BRIEF)

    db = str(tmp_path / "s.db")
    run(db, recipe, targets=["onnxruntime"])
    records = run(db, recipe, targets=["onnxruntime"], trials=2).set_index("trial")
    assert records["parent"].fillna(-1).tolist() == [-1, -1, 1, -1, 3]
    assert records["variant"].dropna().to_dict() == {2: "magnitude", 4: "magnitude"}
    assert records["size_bytes"][1] == records["size_bytes"][2] < records["size_bytes"][0]
    drop = 100 * (records["accuracy"][0] - records["accuracy"][1:])
    assert records["accuracy_drop"][1:].tolist() == pytest.approx(drop.tolist(), abs=0.6)
    assert "Kept after pruning" in words(visit(db, page="Trial", trial="2"))


def test_dnas_times_layers_on_the_sweeps_target_and_its_export_loads(tmp_path):
    def recipe(p):
        options = {"search_epochs": 2, "epochs": 1, "float_recipe": QAT(epochs=1)}
        return DNAS(cost="latency", candidates=[(2, 4), (8, 8)], **options)

    db = str(tmp_path / "s.db")
    record = run(db, recipe, targets=["onnxruntime"]).iloc[1]
    with Reader(db) as store:
        files = export.files(store, "s", 1, "torch")
        costs = store.trial("s", 1).notes["dnas"]["blocks"][1]["costs"]
    assert len(costs) == 2 and min(costs) > 0
    model = lb.models.with_precisions(small({}), json.loads(files["trial.json"])["bits"])
    model = lb.recipes.load_weights(model, files["weights.safetensors"])
    assert accuracy(model) == record["trained_accuracy"]
    assert "DNAS choices" in words(visit(db, page="Trial", trial="1"))


def test_a_contrastive_trial_shows_its_embedding_and_temperatures(tmp_path):
    db = str(tmp_path / "s.db")
    options = {"targets": ["onnxruntime"], "baseline": False}
    run(db, lambda p: Contrastive(epochs=1, hidden=16, projection=8), **options)
    page = words(visit(db, page="Trial", trial="0"))
    assert "Embedding" in page and "Learned temperatures" in page


def test_segmentation_is_measured_like_classification(tmp_path):
    data = lb.data.segmentation_folder(flat(tmp_path / "frames"))
    db = str(tmp_path / "s.db")
    options = {"data": data, "model": lambda p: lb.models.segnet(3, width=1 / 32)}
    record = run(db, lambda p: QAT(epochs=1), baseline=False, **options).iloc[0]
    predicted = lb.load("s", 0, db=db).predict(data.test.x)
    assert record["test_accuracy"] == np.mean((predicted == data.test.y)[data.test.y >= 0])
    assert 0 < record["mean_iou"] <= record["balanced_accuracy"]
    assert "Mean IoU" in words(visit(db, page="Trial", trial="0"))


def noise(side, classes, masks=False):
    """A few samples in place of a real set."""
    x = np.random.default_rng(0).integers(0, 256, (14, 3, side, side), np.uint8)
    data = lb.data.arrays(x, np.arange(14) % 2, val=2 / 14, test=2 / 14)
    data = replace(data, classes=tuple(map(str, range(classes))))
    if not masks:
        return data
    splits = {name: getattr(data, name) for name in ("train", "val", "test")}
    return replace(data, **{n: replace(s, y=s.x[:, 0].astype(int) % 2) for n, s in splits.items()})


@pytest.mark.parametrize(
    ("example", "switch", "data"),
    [
        *(("cifar10_prune", f"SCALE = {s!r}", (32, 10)) for s in ("vgg16", "resnet18")),
        *(("cifar10_dnas", f"SCALE = 'resnet{d}'", (32, 10)) for d in (20, 56, 110)),
        *(("cifar10_dnas", f"SCALE = 'imagenet{d}'", (64, 10)) for d in (18, 34)),
        *(("camvid_prune", f"SCALE = {s!r}", (32, 11, True)) for s in ("segnet", "fcn32s")),
        ("cifar10_contrastive", "PUBLISHED = True", (32, 10)),
    ],
)
def test_the_papers_scale_runs_for_a_few_steps(example, switch, data, monkeypatch):
    data, scope = noise(*data), {}
    for loader in ("cifar10", "image_folder", "segmentation_folder"):
        monkeypatch.setattr(lb.data, loader, lambda *args, **options: data)
    lines = (bundled("sweeps") / f"{example}.py").read_text().splitlines()
    (at,) = [i for i, line in enumerate(lines) if line.startswith(switch.split()[0] + " =")]
    exec("\n".join([*lines[:at], switch, *lines[at + 1 :]]), scope)
    sweep = scope["sweep"]
    params = {"bound": 2, "mode": "joint", "bits": 4, "temperature": 0.5}
    recipe = sweep.recipe({"bits": "learned"} if "dnas" in example else params)
    brief = {"epochs": 1, "search_epochs": 1, "warm_up": 0, "samples": 0, "compare": False}
    brief |= {"float_recipe": QAT(epochs=1), "tune_epochs": 0, "batch_size": 16}
    recipe = replace(recipe, **{k: v for k, v in brief.items() if hasattr(recipe, k)})
    torch.manual_seed(0)
    model = recipe.fit(sweep.model(params), Job(data, CPU, 0)).model
    scores = lb.recipes.predict(model, data, data.val, CPU)
    assert np.isfinite(scores).all() and scores.shape[1] == len(data.classes)
