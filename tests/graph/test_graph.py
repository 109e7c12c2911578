import numpy as np
import pytest

from lowbit_bench.errors import LowbitError
from lowbit_bench.graph import Graph, layer_costs, ops, pack, reference, unpack
from tests.graphs import random_graph, random_inputs


def rescaled(x, **fields):
    node = ops.Rescale(scale=np.ones((1, 1), "f"), bias=np.zeros(1, "f"), **fields)
    return reference.apply(node, [np.reshape(x, (-1, 1, 1, 1))]).ravel().tolist()


def test_rounding_is_half_to_even_and_the_sign_of_zero_is_plus_one():
    assert rescaled([-1.5, -0.5, 0.5, 1.5, 2.5, 9], mode="round", low=-4, high=3) == [
        -2, 0, 0, 2, 2, 3,
    ]  # fmt: skip
    assert rescaled([-1e-30, -0.0, 0.0, 2], mode="sign") == [-1, 1, 1, 1]


@pytest.fixture
def small():
    weight = np.int8([[1, 0, -1, 1], [0, 0, 1, -1]]).reshape(2, 1, 2, 2)
    nodes = [
        ops.Input(shape=(1, 2, 2), dtype="uint8"),
        ops.Conv(inputs=(0,), weight=weight, weight_grid=ops.TERNARY, kernel=(2, 2), label="fc"),
        ops.Rescale(inputs=(1,), scale=np.float32([[2, 1]]), bias=np.float32([0, 5]), mode="float"),
    ]
    return Graph(nodes=nodes, input_shape=(1, 2, 2), output_shape=(2,))


def test_scores_and_costs_of_a_graph_worked_by_hand(small):
    assert reference.run(small, [[[1, 2], [3, 10]]]).tolist() == [[16, -2]]
    (cost,) = layer_costs(small)
    assert (cost.name, cost.macs, cost.bit_ops, cost.weight_bytes) == ("fc", 8, 128, 2)
    assert cost.sparsity == 3 / 8


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([[0.1, 0.5, 0.2, 1.0]], "raw bytes"),
        ([[0, 1, 2, 256]], "raw bytes"),
        ([[0, 1, 2, np.nan]], "raw bytes"),
        ([1, 2, 3, 4], "shape"),
        ([[1, 2, 3]], "shape"),
        ([list("abcd")], "numbers"),
    ],
)
def test_inputs_that_a_cast_would_garble_are_refused(small, x, message):
    with pytest.raises(LowbitError, match=message):
        reference.run(small, x)


@pytest.mark.parametrize("seed", range(30))
def test_a_packed_graph_comes_back_the_same(seed):
    graph = random_graph(seed, floats=seed % 5 == 0, dense=seed % 3 == 0)
    again, x = unpack(pack(graph)), random_inputs(graph, 4)
    assert pack(again) == pack(graph)
    assert np.array_equal(reference.run(again, x), reference.run(graph, x))


@pytest.mark.parametrize("seed", range(30))
def test_values_stay_on_their_proven_grids(seed):
    graph = random_graph(seed)
    values = reference.trace(graph, random_inputs(graph, 4))
    for tensor, value in zip(graph.types, values, strict=True):
        assert value.shape[1:] == tensor.shape
        assert tensor.grid is None or tensor.grid.holds(value)


def test_a_damaged_file_is_refused():
    data, rng = pack(random_graph(1)), np.random.default_rng(0)
    for position in rng.integers(len(data), size=300):
        damaged = bytearray(data)
        damaged[position] ^= 1 << rng.integers(8)
        for bad in (bytes(damaged), data[:position]):
            with pytest.raises(LowbitError, match=r"damaged|newer"):
                unpack(bad)
