"""Ranges, plans and their simulation. None of this needs Concrete."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowbit_bench.errors import Infeasible, LowbitError, Unsupported
from lowbit_bench.graph import Graph, ops, ranges, reference
from lowbit_bench.graph.onnx_model import OnnxModel
from lowbit_bench.graph.ops import BIPOLAR, Grid
from lowbit_bench.targets import resolve
from lowbit_bench.targets.fhe import FHE, tables
from tests import graphs
from tests.fhe.small_graphs import Maker, any_graph, inputs_for, mlp

seeded = settings(derandomize=True, deadline=None, max_examples=120)


@st.composite
def staircases(draw):
    """An activation over a proven range: flat, then a few steps, then flat."""
    ends = [draw(st.integers(1, 600)) for _ in "ab"]
    runs = [ends[0], *draw(st.lists(st.integers(1, 9), max_size=6)), ends[1]]
    return draw(st.sampled_from([1, -1, 2])) * np.repeat(np.arange(len(runs)), runs) + 3


def results(plan, size, shove):
    """The plan's value at every x, with each reading pushed by `shove()` of a box."""
    x = found = np.arange(size)
    for step in plan.steps:
        near, far = np.split(step.table, 2)
        assert len(set(near + far)) == 1, "Concrete can only mirror the far half"
        position = (x + step.offset) * len(step.table) / 2**step.precision + shove()
        found = step.table[np.rint(position).astype(int) % len(step.table)]
        x = x - found
    return plan.first + plan.gain * found


def under_worst_noise(plan, size):
    for shoves in itertools.product([-0.499, 0.499], repeat=len(plan.steps)):
        yield results(plan, size, iter(shoves).__next__)


@seeded
@given(
    staircases() | st.lists(st.integers(-5, 5), min_size=1, max_size=70).map(np.array),
    st.sampled_from([2**-40, 1e-5, 0.1]),
)
def test_plans_are_exact_under_the_worst_noise(table, p_error):
    plan = tables.plan(table, tables.Policy(p_error))
    wide = tables.Plan(plan.first, plan.gain, tuple(s.widened(s.bits + 1) for s in plan.steps))
    for either in (plan, wide):
        for found in under_worst_noise(either, len(table)):
            np.testing.assert_array_equal(found, table)


@seeded
@given(staircases(), st.integers(2, 6), st.booleans())
def test_rounding_only_moves_thresholds_a_little(table, bits, approximate):
    plan = tables.plan(table, tables.Policy(2**-40, bits, approximate))
    last = plan.steps[-1] if plan.steps else None
    reach = int(1.5 * 2**last.precision / len(last.table)) if last else 0
    x = np.arange(len(table))
    ends = np.sort([table[np.clip(x + d, 0, len(x) - 1)] for d in (-reach, reach)], axis=0)
    outcomes = list(under_worst_noise(plan, len(table)))
    for found in outcomes:
        assert np.all((ends[0] <= found) & (found <= ends[1]))
        assert approximate or np.array_equal(found, outcomes[0])


@pytest.mark.parametrize(("values", "widths"), [(32, [4]), (128, [4, 4]), (512, [4, 4, 4])])
def test_a_sign_needs_only_narrow_look_ups(values, widths):
    plan = tables.plan(np.repeat([-1, 1], values // 2), tables.Policy())
    assert [step.bits for step in plan.steps] == widths


@settings(seeded, max_examples=40)
@given(st.integers(0, 10**6), st.booleans())
def test_no_value_leaves_its_proven_range(seed, floats):
    graph = graphs.random_graph(seed, floats=floats)
    values = reference.trace(graph, graphs.random_inputs(graph, 6))
    for tensor, (low, high) in zip(values, ranges.proven(graph), strict=True):
        assert np.all((low <= tensor) & (tensor <= high))


def test_the_first_layers_proven_range_is_reached():
    graph = mlp(0, 20, (6,), Grid(-7, 7))
    seen = ranges.sampled(graph, inputs_for(graph, 600))
    np.testing.assert_array_equal(seen[2], ranges.proven(graph)[2])


@settings(seeded, max_examples=80)
@given(st.integers(0, 10**6))
def test_simulation_equals_the_reference(seed):
    graph = any_graph(seed)
    x = inputs_for(graph, 30)
    np.testing.assert_array_equal(FHE().scores(graph, x), reference.run(graph, x))


def test_sampled_ranges_are_narrower_and_their_overflow_shows():
    graph = mlp(0, 200, (8,), first=Grid(0, 1))
    x = inputs_for(graph, 300)
    extreme, usual, sampled = x[:-300], x[-300:], FHE(sampled_ranges=300)
    sampled.show(usual)
    assert sampled.circuit(graph).accumulator_bits < FHE().circuit(graph).accumulator_bits
    np.testing.assert_array_equal(sampled.scores(graph, usual), reference.run(graph, usual))
    np.testing.assert_array_equal(FHE().scores(graph, extreme), reference.run(graph, extreme))
    assert not np.array_equal(sampled.scores(graph, extreme), reference.run(graph, extreme))


@pytest.mark.parametrize(
    "options", [{"p_error": 0.05}, {"rounding_bits": 3}, {"rounding_bits": 3, "approximate": True}]
)
def test_lossy_options_show_in_the_scores(options):
    graph = mlp(0, 16, (8,), Grid(-7, 7), first=Grid(0, 7))
    x = inputs_for(graph, 300)
    same = (FHE(**options).scores(graph, x) == reference.run(graph, x)).all(axis=1)
    assert 0 < same.mean() < 1


def test_constant_and_unread_neurons_cost_no_look_up():
    graph = mlp(3, 6, (5,), BIPOLAR, first=Grid(0, 1))
    assert FHE().circuit(graph).lookups == 5
    graph.nodes[3].scale[0, 0] = 0
    graph.nodes[4].weight[:, 1] = 0
    assert FHE().circuit(graph).lookups == 3


def test_what_cannot_run_names_its_layer():
    wide = mlp(0, 64, (2,), Grid(-7, 7), acts=Grid(0, 255))
    with pytest.raises(Infeasible, match=r"layer3 .* needs a 1\d-bit look-up"):
        FHE().circuit(wide)
    assert FHE(rounding_bits=5).circuit(wide).lookup_bits == 5
    with pytest.raises(Infeasible, match=r"layer3 .* need 2\d bits"):
        FHE().circuit(mlp(0, 784, (2,), ops.INT8, acts=Grid(0, 255)))

    make = Maker(0, (4, 1, 1))
    with pytest.raises(Unsupported, match=r"layer4 .* float"):
        FHE().circuit(
            make.graph(make.rescale(make.conv(make.rescale(0, grid=BIPOLAR), 3), grid=None))
        )
    with pytest.raises(Unsupported, match="input quantiser"):
        FHE().circuit(Maker(0, (4, 1, 1), "float32").graph(0))
    with pytest.raises(Unsupported, match="no integer graph"):
        FHE().circuit(OnnxModel(b""))


def test_a_graph_of_client_steps_alone():
    make = Maker(0, (3, 1, 1))
    make.rescale(make.rescale(0, grid=Grid(0, 3)), grid=None)
    graph = Graph(nodes=make.nodes, input_shape=(3,), output_shape=(3,))
    x = np.arange(255, dtype=np.uint8).reshape(-1, 3)
    np.testing.assert_array_equal(FHE().scores(graph, x), reference.run(graph, x))


@pytest.mark.parametrize(
    "options",
    [
        *({"rounding_bits": bits} for bits in (0, 9, 2.5)),
        *({"p_error": p} for p in (0, 1, float("nan"), "low")),
        {"approximate": True},
        {"encrypted_samples": 0},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(LowbitError, match=next(iter(options))):
        FHE(**options)


def test_a_target_is_rebuilt_from_its_record():
    target = FHE("ssh://me@server:2222", rounding_bits=np.int64(4), max_latency_s=5)
    again = pickle.loads(pickle.dumps(resolve(target.name, target.options())))
    assert (again.name, again.options()) == ("fhe+ssh://me@server:2222", {"rounding_bits": 4})
