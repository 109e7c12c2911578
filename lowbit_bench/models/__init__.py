"""Brevitas networks and quantisers, and ways to change a model's form."""

from lowbit_bench.models.blocks import activation, conv2d, linear
from lowbit_bench.models.cnns import cnv, convnet, mobilenet, resnet, vgg11, vgg16
from lowbit_bench.models.convert import quantize
from lowbit_bench.models.dense import mlp
from lowbit_bench.models.dorefa import with_precisions
from lowbit_bench.models.layers import BitPlanes
from lowbit_bench.models.segmenters import fcn32s, segnet
from lowbit_bench.models.twin import float_twin

__all__ = [
    "BitPlanes",
    "activation",
    "cnv",
    "conv2d",
    "convnet",
    "fcn32s",
    "float_twin",
    "linear",
    "mlp",
    "mobilenet",
    "quantize",
    "resnet",
    "segnet",
    "vgg11",
    "vgg16",
    "with_precisions",
]
