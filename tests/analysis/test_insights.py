import numpy as np
import pandas as pd
import pytest

import lowbit_bench as lb
from lowbit_bench.analysis import insights, pictures
from lowbit_bench.graph import Graph, ops


def test_importance_finds_the_planted_parameter():
    rng = np.random.default_rng(0)
    bits = rng.choice([1, 2, 4, 8], 60)
    rows = pd.DataFrame({"params_bits": bits, "params_idle": rng.random(60), "params_fixed": 1})
    shares = insights.importance(
        rows.assign(size_bytes=bits * rng.uniform(95, 105, 60)), "size_bytes"
    )
    assert list(shares.index) == ["params_bits", "params_idle"]
    assert shares["params_bits"] > 0.95
    assert insights.importance(rows.assign(size_bytes=bits)[:5], "size_bytes").empty


def test_the_heat_map_holds_the_best_of_each_pair(demo):
    rows = lb.results(db=demo).query("state == 'complete' and not baseline")
    worse = pd.concat([rows, rows.assign(accuracy=0.5)])
    best = insights.best_by_pair(
        worse, "params_act_bits", "params_weight_bits", "accuracy", "maximize"
    )
    assert best.loc["2", "1"] == 0.971
    assert np.isnan(best.loc["1", "8"])


def test_hypervolume_by_hand_with_a_pause_left_out():
    seconds = pd.to_datetime([0, 0, 1000, 10, 12, 1005], unit="s")
    rows = pd.DataFrame({"started_at": seconds[:3], "finished_at": seconds[3:]})
    rows = rows.assign(latency_s=[100.0, 1, 10], size_bytes=[1, 100, 10])
    found = insights.hypervolume(rows, {"latency_s": "minimize", "size_bytes": "minimize"})
    assert found["seconds"].tolist() == [10, 12, 17]
    # In a box of side 1.1, the points are (1, 0), (0, 1) and (0.5, 0.5).
    assert found["hypervolume"].tolist() == pytest.approx(np.array([0.11, 0.21, 0.46]) / 1.21)


def test_reasons_that_differ_in_numbers_are_grouped():
    reasons = ["size is 900 B, over", "size is 1.25 kB, over", "It diverged.", None]
    frame = pd.DataFrame({"trial": range(4), "reason": reasons})
    found = insights.reasons(frame.assign(state=["infeasible"] * 3 + ["complete"]))
    assert found[["count", "trials"]].values.tolist() == [[2, [0, 1]], [1, [2]]]


def dense(nodes, weight, input_shape):
    last = len(nodes)
    layer = {"weight": weight, "weight_grid": ops.TERNARY, "kernel": weight.shape[2:]}
    scale, bias = np.ones((1, len(weight)), np.float32), np.zeros(len(weight), np.float32)
    scores = ops.Rescale(inputs=(last,), scale=scale, bias=bias, mode="float")
    nodes = [*nodes, ops.Conv(inputs=(last - 1,), **layer), scores]
    return Graph(nodes=nodes, input_shape=input_shape, output_shape=(len(weight),))


@pytest.mark.parametrize("shape", [(1, 2, 3), (6, 1, 1)])
def test_bit_plane_weights_land_on_their_pixel_and_bit(shape):
    weight = np.zeros((2, shape[0], 8, *shape[1:]), np.int8)
    weight[1, :, 7].flat[5] = 1  # the highest bit of the last pixel
    nodes = [ops.Input(shape=shape, dtype="uint8"), ops.BitPlanes(inputs=(0,))]
    tiles = pictures.first_weights(dense(nodes, weight.reshape(2, -1, *shape[1:]), (1, 2, 3)))
    assert (tiles.shape, np.argwhere(tiles).tolist()) == ((2, 8, 2, 3), [[1, 0, 1, 2]])


def test_the_decision_boundary_is_the_models():
    weight = np.array([[0, 0], [0, 1]], np.int8).reshape(2, 2, 1, 1)  # class 1 above zero
    graph = dense([ops.Input(shape=(2, 1, 1), dtype="float32")], weight, (2,))
    _, up, classes = pictures.decisions(graph, np.array([[-1, -1], [1, 3]], np.float32))
    assert pictures.is_planar(graph)
    assert (classes == (up > 0)[:, None]).all()
