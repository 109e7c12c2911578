"""The lowered graph must give PyTorch's scores, and stay in integers where it can."""

import numpy as np
import pytest
import torch
from brevitas import nn as qnn
from brevitas import quant
from brevitas.inject.enum import FloatToIntImplType, ScalingImplType
from brevitas.quant.binary import SignedBinaryActPerTensorConst, SignedBinaryWeightPerTensorConst
from brevitas.quant.ternary import SignedTernaryActPerTensorConst, SignedTernaryWeightPerTensorConst
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune

from lowbit_bench.data.dataset import Dataset, Split
from lowbit_bench.errors import Infeasible, LowbitError, Unsupported
from lowbit_bench.graph import ops, reference
from lowbit_bench.lowering import lower
from lowbit_bench.models.layers import BitPlanes


class Net(nn.Module):
    def __init__(self, run, **layers):
        super().__init__()
        self.run = run
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.run(self, x)


def images(shape=(3, 8, 8), normalised=True):
    x = np.random.default_rng(0).integers(0, 256, (64, *shape), dtype=np.uint8)
    split, channels = Split(x, np.zeros(64, np.int64)), np.arange(shape[0], dtype=np.float32)
    mean, std = (100.3 + channels, 60 + channels) if normalised else np.float32([[0], [255]])
    return Dataset("noise", split, split, split, ("a", "b"), mean, std, "")


def lowered(build, data=None):
    """Calibrates the model, gives its batch-norms awkward scales, and checks the graph's scores."""
    torch.manual_seed(0)
    model, data = build(), data or images()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = None
            nn.init.normal_(layer.weight).data[0] = 0
            nn.init.normal_(layer.bias, std=0.3)
    x = data.normalize(torch.from_numpy(data.train.x))
    with torch.no_grad():
        model(x)
        graph = lower(model, data)
        assert model.training
        expected = model.eval()(x)
    expected = getattr(expected, "value", expected).numpy()
    assert expected.std(axis=0).max() > 1e-4, "the model ignores its input"
    close = np.isclose(reference.run(graph, data.train.x), expected, atol=1e-4 * expected.std())
    # PyTorch's own float32 noise can tip a rare value over a rounding boundary.
    assert close.reshape(len(x), -1).all(axis=1).mean() > 0.9
    return graph


def in_integers(graph):
    convs = [i for i, node in enumerate(graph.nodes) if isinstance(node, ops.Conv)]
    return [graph.types[i].grid is not None for i in convs]


WEIGHTS = {
    "int8": {},
    "int3 per channel": {"weight_quant": quant.Int8WeightPerChannelFloat, "weight_bit_width": 3},
    "full range": {"weight_bit_width": 2, "weight_narrow_range": False},
    "fixed point": {"weight_quant": quant.Int8WeightPerTensorFixedPoint},
    "zero point": {"weight_quant": quant.ShiftedUint8WeightPerChannelFloat},
    "binary": {"weight_quant": SignedBinaryWeightPerTensorConst},
    "ternary": {"weight_quant": SignedTernaryWeightPerTensorConst.let(scaling_const=0.05)},
}
ACTIVATIONS = {
    "uint4": lambda: qnn.QuantReLU(bit_width=4),
    "int5": lambda: qnn.QuantIdentity(bit_width=5),
    "zero point": lambda: qnn.QuantIdentity(quant.ShiftedUint8ActPerTensorFloat, bit_width=4),
    "floor": lambda: qnn.QuantReLU(bit_width=3, float_to_int_impl_type=FloatToIntImplType.FLOOR),
    "hardtanh": lambda: qnn.QuantHardTanh(bit_width=2, min_val=-1.0, max_val=1.0),
    "sign": lambda: qnn.QuantIdentity(SignedBinaryActPerTensorConst),
    "ternary": lambda: qnn.QuantIdentity(SignedTernaryActPerTensorConst.let(threshold=0.3)),
    "relu after": lambda: nn.Sequential(qnn.QuantIdentity(bit_width=4), nn.ReLU()),
}


@pytest.mark.parametrize(
    ("weights", "activation"),
    [(w, "uint4") for w in WEIGHTS] + [("binary", a) for a in ACTIVATIONS if a != "uint4"],
)
def test_stock_quantisers_lower_to_integers(weights, activation):
    options, act = WEIGHTS[weights], ACTIVATIONS[activation]
    graph = lowered(
        lambda: nn.Sequential(
            qnn.QuantIdentity(),
            *(qnn.QuantConv2d(3, 8, 3, padding=1, **options), nn.BatchNorm2d(8), act()),
            nn.MaxPool2d(3, 2, ceil_mode=True),
            qnn.QuantConv2d(8, 8, (3, 2), (2, 1), (2, 1), (2, 1), groups=2, **options),
            *(nn.BatchNorm2d(8), act(), nn.Dropout(), nn.Flatten()),
            qnn.QuantLinear(80, 5, **options),
        )
    )
    assert all(in_integers(graph))


def test_per_channel_activations_stay_integer_into_a_depthwise_layer():
    def act():
        shapes = {"per_channel_broadcastable_shape": (1, 6, 1, 1)}
        options = {"scaling_per_output_channel": True, "scaling_stats_permute_dims": (1, 0, 2, 3)}
        return qnn.QuantReLU(bit_width=4, **shapes, **options)

    graph = lowered(
        lambda: nn.Sequential(
            *(nn.Conv2d(3, 6, 3), act(), qnn.QuantConv2d(6, 6, 3, padding=1, groups=6), act()),
            *(qnn.QuantConv2d(6, 4, 1), nn.AdaptiveMaxPool2d(1), nn.Flatten()),
        )
    )
    assert in_integers(graph) == [False, True, False]


def test_residual_and_concatenated_branches_with_their_own_scales_stay_integer():
    def run(net, x):
        x = net.a(net.stem(net.q(x)))
        x = net.b(net.norm(net.block(x)) + x)
        x = F.max_pool2d(torch.cat([x, net.c(net.side(x))], dim=1), 2)
        x = net.d(net.mix(x))
        x = F.interpolate(x, scale_factor=2)
        return net.head(net.e(x.mean((2, 3))).view(x.size(0), -1))

    def build():
        sizes = {"stem": (3, 6), "block": (6, 6), "side": (6, 4), "mix": (10, 7)}
        convs = {name: qnn.QuantConv2d(*n, 3, padding="same") for name, n in sizes.items()}
        acts = {name: qnn.QuantReLU(bit_width=3 + i) for i, name in enumerate("abcde")}
        ends = {"q": qnn.QuantIdentity(), "head": qnn.QuantLinear(7, 4)}
        return Net(run, norm=nn.BatchNorm2d(6), **convs, **acts, **ends)

    assert all(in_integers(lowered(build)))


@pytest.mark.parametrize("rounding", ["ROUND", "FLOOR"])
def test_quant_tensors_with_integer_bias_add_and_truncating_pool(rounding):
    def run(net, x):
        x = net.act(net.conv(net.q(x)))
        return net.head(net.pool(net.add(x, net.other(x))).flatten(1))

    def build():
        passing = {"return_quant_tensor": True}
        return Net(
            run,
            q=qnn.QuantIdentity(**passing),
            conv=qnn.QuantConv2d(3, 4, 3, 2, "same", bias_quant=quant.Int16Bias, **passing),
            act=qnn.QuantReLU(bit_width=4, **passing),
            other=qnn.QuantConv2d(4, 4, 1, output_quant=quant.Int8ActPerTensorFloat),
            add=qnn.QuantEltwiseAdd(**passing),
            pool=qnn.TruncAvgPool2d(2, bit_width=6, float_to_int_impl_type=rounding),
            head=qnn.QuantLinear(16, 3, bias_quant=quant.Int32Bias, **passing),
        )

    assert all(in_integers(lowered(build)))


def test_one_dimensional_layers_masks_and_a_custom_injector():
    class Custom(quant.Uint8ActPerTensorFloat):
        bit_width, scaling_impl_type, scaling_init = 3, ScalingImplType.PARAMETER, 1.7

    def build():
        conv = qnn.QuantConv1d(2, 5, 4, padding="same", input_quant=quant.Int8ActPerTensorFloat)
        prune.l1_unstructured(conv, "weight", 0.5)
        return nn.Sequential(
            *(conv, nn.BatchNorm1d(5), qnn.QuantReLU(Custom), nn.AvgPool1d(3, 2, 1)),
            *(nn.Flatten(), nn.BatchNorm1d(50), nn.ReLU6(), nn.Linear(50, 3)),
        )

    graph = lowered(build, images((2, 20)))
    assert np.mean(next(n for n in graph.nodes if isinstance(n, ops.Conv)).weight == 0) >= 0.5


def test_pooled_sums_of_more_than_8_bits_stay_whole_numbers():
    graph = lowered(
        lambda: nn.Sequential(
            *(qnn.QuantIdentity(quant.ShiftedUint8ActPerTensorFloat), nn.AvgPool2d(4)),
            *(nn.Flatten(), qnn.QuantLinear(12, 3)),
        )
    )
    *_, sums, _ = reference.trace(graph, images().train.x)
    assert in_integers(graph) == [False] and np.array_equal(sums, sums.round())


FLOAT_MODELS = {
    "functions": lambda n, x: F.avg_pool2d(F.relu6(n.conv(2 * x - 1) / 0.1), 3).flatten(1),
    "negative scale": lambda n, x: F.max_pool2d(-n.conv(x).clamp(max=0.5), 2, 1, 1).amax((2, 3)),
    "sign of zero": lambda n, x: torch.sign(F.relu(n.conv(x))).reshape(x.shape[0], -1),
    "in place": lambda n, x: (F.relu(y := n.conv(x), inplace=True) * 2 + y).flatten(1),
    "reshape": lambda n, x: F.avg_pool1d(F.hardtanh(n.conv(x)).view(-1, 8, 18), 2).flatten(1),
    "scores per pixel": lambda n, x: F.conv2d(x, n.conv.weight, None, 2, 1),
}


@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_float_models(name):
    lowered(lambda: Net(FLOAT_MODELS[name], conv=nn.Conv2d(3, 4, 3)))


def test_bit_planes_read_the_raw_bytes():
    graph = lowered(
        lambda: nn.Sequential(BitPlanes(), qnn.QuantLinear(128, 3, **WEIGHTS["binary"])),
        images((1, 4, 4), normalised=False),
    )
    assert [node.op for node in graph.nodes] == [
        "input",
        "reshape",
        "bit_planes",
        "conv",
        "rescale",
    ]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(nn.Flatten(), nn.Sequential(nn.GELU())), "GELU at 1.0"),
        (Net(lambda n, x: n.block(x), block=Net(lambda n, x: x.sin())), "sin at block.forward"),
        (Net(lambda n, x: x * x), "by an activation"),
        (Net(lambda n, x: x if x.sum() > 0 else -x), "cannot trace"),
        (Net(lambda n, x: x - x.mean(0, keepdim=True)), "mean at forward"),
        (Net(lambda n, x: F.dropout(x)), "stays random"),
        (Net(lambda n, x: torch.div(x, 2, rounding_mode="floor")), "rounding_mode"),
        (nn.Conv2d(3, 2, 3, padding=1, padding_mode="reflect"), "reflect"),
        (nn.Upsample(scale_factor=2, mode="bilinear"), "bilinear"),
        (qnn.QuantSigmoid(), "QuantSigmoid"),
    ],
)
def test_what_cannot_be_lowered_is_named_with_its_place(model, message):
    with pytest.raises(Unsupported, match=message):
        lower(model, images())


def test_a_model_that_does_not_fit_the_data_is_told_so():
    with pytest.raises(LowbitError, match=r"fails on this data at 1 \(Linear\)"):
        lower(nn.Sequential(nn.Flatten(), nn.Linear(7, 2)), images())


def test_a_diverged_model_is_infeasible():
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 2))
    model[1].weight.data[0, 0] = float("nan")
    with pytest.raises(Infeasible, match="diverged"):
        lower(model, images())
