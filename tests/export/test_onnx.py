import json

import brevitas.nn as qnn
import numpy as np
import onnx
import pytest
import torch
from brevitas.quant import (
    Int32Bias,
    SignedBinaryActPerTensorConst,
    SignedBinaryWeightPerTensorConst,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.change_batchsize import ChangeBatchSize
from qonnx.transformation.infer_shapes import InferShapes
from torch import nn

from lowbit_bench import data, models, recipes
from lowbit_bench.errors import Unsupported
from lowbit_bench.export import onnx_model
from lowbit_bench.export.onnx import to_onnx
from lowbit_bench.export.qonnx import to_qonnx
from lowbit_bench.graph import layer_costs
from lowbit_bench.lowering import lower
from lowbit_bench.targets.onnxruntime import OnnxRuntime
from tests.export.graph_cases import EDGES, assert_runs_like_the_reference
from tests.graphs import random_graph

IMAGES = data.arrays(
    np.random.default_rng(0).integers(0, 256, (80, 3, 8, 8), np.uint8),
    ["a", 'b"', "ç", "d"] * 20,
    normalize=((0.4, 0.5, 0.6), 0.25),
)
GRAPHS = given(seed=st.integers(0, 10**6), floats=st.booleans(), dense=st.booleans())


def warmed_up(model):
    """With calibrated quantisers and batch-norm statistics that are not the identity."""
    model.train()(IMAGES.normalize(torch.tensor(IMAGES.train.x)))
    return model


def torch_scores(model):
    return recipes.predict(model, IMAGES, IMAGES.val, torch.device("cpu"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@settings(derandomize=True, deadline=None, max_examples=200)
@GRAPHS
def test_onnx_runs_like_the_reference(seed, floats, dense):
    graph = random_graph(seed, floats, dense)
    model = to_onnx(graph)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert_runs_like_the_reference(lambda x: OnnxRuntime().scores(graph, x), graph, floats)


@pytest.mark.parametrize("case", EDGES)
def test_onnx_is_exact_at_the_edges(case):
    assert_runs_like_the_reference(lambda x: OnnxRuntime().scores(EDGES[case], x), EDGES[case])


@settings(derandomize=True, deadline=None, max_examples=40)
@GRAPHS
def test_qonnx_runs_like_the_reference(seed, floats, dense):
    graph = random_graph(seed, floats, dense)
    model = ModelWrapper(to_qonnx(graph)).transform(ChangeBatchSize(5)).transform(InferShapes())
    assert_runs_like_the_reference(
        lambda x: execute_onnx(model, {"input": x.astype(np.float32)})["scores"], graph, floats
    )


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_a_residual_network_keeps_its_bit_widths_and_classes(bits):
    graph = lower(warmed_up(models.resnet(8, 4, weight_bits=bits, act_bits=bits)), IMAGES)
    standard, quantised = to_onnx(graph), ModelWrapper(to_qonnx(graph))
    packed = sum(cost.weight_bytes for cost in layer_costs(graph))
    assert sum(len(tensor.raw_data) for tensor in standard.graph.initializer) < packed + 5000
    for model in (standard, quantised.model):
        assert json.loads(model.metadata_props[0].value) == ["a", 'b"', "d", "ç"]

    for layer in quantised.get_nodes_by_op_type("Conv"):
        source = quantised.find_producer(layer.input[1])
        is_binary = source.op_type == "BipolarQuant"
        assert (1 if is_binary else quantised.get_initializer(source.input[3])) == bits
    x = IMAGES.val.x[:1]
    scores = execute_onnx(quantised, {"input": x.astype(np.float32)})["scores"]
    np.testing.assert_allclose(scores, OnnxRuntime().scores(graph, x), atol=1e-6)


def test_only_products_that_cannot_saturate_take_signed_weights():
    def zero_points(bits):
        model = warmed_up(models.mlp(192, [8], 4, weight_bits=bits, act_bits=8))
        nodes = to_onnx(lower(model, IMAGES)).graph.node
        return {len(node.input) > 2 for node in nodes if node.op_type == "MatMulInteger"}

    assert (zero_points(7), zero_points(8)) == ({False}, {True})


def test_a_float_network_folds_its_scales():
    model = warmed_up(
        nn.Sequential(
            *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
            *(nn.Conv2d(8, 8, 3), nn.MaxPool2d(2), nn.BatchNorm2d(8), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32, 4), nn.BatchNorm1d(4)),
        )
    )
    graph = lower(model, IMAGES)
    kinds = " ".join(node.op_type for node in to_onnx(graph).graph.node)
    assert kinds.endswith("Conv Relu Conv MaxPool BatchNormalization Relu Reshape Gemm")
    found = OnnxRuntime().scores(graph, IMAGES.val.x)
    np.testing.assert_allclose(found, torch_scores(model), atol=1e-5)


NOT_LOWERED = {
    "binary": lambda: nn.Sequential(models.mlp(192, [16], 4, weight_bits=1, act_bits=1), nn.GELU()),
    "stock Brevitas": lambda: nn.Sequential(
        qnn.QuantIdentity(return_quant_tensor=True),
        qnn.QuantConv2d(3, 4, 7, bias_quant=Int32Bias, return_quant_tensor=True),
        qnn.QuantReLU(bit_width=4),
        nn.Flatten(),
        qnn.QuantLinear(16, 8, weight_quant=SignedBinaryWeightPerTensorConst),
        nn.SiLU(),
        qnn.QuantIdentity(act_quant=SignedBinaryActPerTensorConst, return_quant_tensor=True),
        qnn.QuantLinear(8, 4, return_quant_tensor=True),
    ),
    "attention": lambda: nn.Sequential(
        nn.Flatten(2),
        nn.TransformerEncoderLayer(64, 2, 8, batch_first=True),
        nn.Flatten(),
        nn.Linear(192, 4),
    ),
}


@pytest.mark.parametrize("case", NOT_LOWERED)
def test_a_model_without_a_graph_runs_on_raw_inputs_and_is_left_as_it_was(case):
    model = warmed_up(NOT_LOWERED[case]())
    found = OnnxRuntime().scores(onnx_model(model, IMAGES), IMAGES.val.x)
    assert all(m.training and "forward" not in vars(m) for m in model.modules())
    np.testing.assert_allclose(found, torch_scores(model), atol=1e-4)


def test_an_op_that_onnx_lacks_is_named(capfd):
    class Spectrum(nn.Module):
        def forward(self, x):
            return torch.fft.rfft(x.flatten(1)).abs()[:, :4]

    with pytest.raises(Unsupported, match="fft_rfft"):
        onnx_model(Spectrum(), IMAGES)
    assert not capfd.readouterr().out
