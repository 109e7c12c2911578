"""Convolutional networks. `width` multiplies every layer's channels.

`input_bits` defaults to 8 (float if the first layer is). The first and last layers have
`weight_bits` like the rest, unless `outer_bits` is given.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

from torch import Tensor, nn

from lowbit_bench.errors import LowbitError
from lowbit_bench.models.blocks import Bits, activation, checked, conv2d, linear, quantizer
from lowbit_bench.models.calibration import InputRange
from lowbit_bench.models.dense import add_dense_layers

VGG_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # channels and convolutions


class Options(TypedDict, total=False):
    width: float
    channels: int  # of the input
    weight_bits: Bits
    act_bits: Bits
    input_bits: Bits | Literal["auto"]
    outer_bits: Bits | Literal["auto"]


@dataclass
class Builder:
    """Appends layers to a Sequential, and follows the number of channels."""

    width: float = 1.0
    channels: int = 3
    weight_bits: Bits = 8
    act_bits: Bits = 8
    input_bits: Bits | Literal["auto"] = "auto"
    outer_bits: Bits | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        if not self.width > 0:
            raise LowbitError(f"The width multiplier must be positive; got {self.width!r}.")
        self.outer = self.weight_bits if self.outer_bits == "auto" else self.outer_bits
        default = 8 if checked(self.outer) else None
        self.convs = 0
        self.model = nn.Sequential()
        self.model.input_range = InputRange()
        self.model.input = quantizer(default if self.input_bits == "auto" else self.input_bits)

    def scaled(self, channels: int) -> int:
        return max(1, round(channels * self.width))

    def conv(
        self, outputs: int, kernel: int, pool: nn.Module | None = None, **options: Any
    ) -> None:
        """Convolution, batch-norm and activation, with the pooling before the activation: the
        largest of several signs is nearly always +1."""
        bits = self.weight_bits if self.convs else self.outer
        self.convs += 1
        name = f"conv{self.convs}"
        layer = conv2d(self.channels, outputs, kernel, bits=bits, bias=False, **options)
        self.model.add_module(name, layer)
        if pool:
            self.model.add_module(f"{name}_pool", pool)
        self.model.add_module(f"{name}_norm", nn.BatchNorm2d(outputs))
        self.model.add_module(f"{name}_act", activation(self.act_bits))
        self.channels = outputs

    def finish(self, classes: int, hidden: tuple[int, ...] = (), average: bool = False) -> Any:
        if average:
            self.model.average = nn.AdaptiveAvgPool2d(1)
        self.model.flatten = nn.Flatten()
        widths = [self.channels, *map(self.scaled, hidden)]
        add_dense_layers(self.model, widths, self.weight_bits, self.act_bits, dropout=0.0)
        self.model.classifier = linear(widths[-1], classes, bits=self.outer)
        return self.model


def cnv(classes: int = 10, **options: Unpack[Options]) -> nn.Sequential:
    """FINN's CNV, for 32 x 32 images: six unpadded convolutions and three dense layers."""
    net = Builder(**options)
    for i, channels in enumerate((64, 64, 128, 128, 256, 256)):
        net.conv(net.scaled(channels), 3, nn.MaxPool2d(2) if i in (1, 3) else None)
    return net.finish(classes, hidden=(512, 512))


def vgg16(classes: int = 10, **options: Unpack[Options]) -> nn.Sequential:
    """VGG-16 with batch-norm, for 32 x 32 images: 13 convolutions and three dense layers."""
    return vgg_convolutions(options).finish(classes, hidden=(512, 512))


def vgg11(classes: int = 10, **options: Unpack[Options]) -> nn.Sequential:
    """Like `vgg16`, with one convolution less in each stage: half the work."""
    stages = [(channels, depth - 1) for channels, depth in VGG_STAGES]
    return vgg_convolutions(options, stages).finish(classes, hidden=(512, 512))


def vgg_convolutions(options: Options, stages: Sequence[tuple[int, int]] = VGG_STAGES) -> Builder:
    net = Builder(**options)
    for channels, depth in stages:
        for i in range(1, depth + 1):
            net.conv(net.scaled(channels), 3, nn.MaxPool2d(2) if i == depth else None, padding=1)
    return net


def convnet(classes: int = 10, **options: Unpack[Options]) -> nn.Sequential:
    """Four strided convolutions and an average: an encoder that a CPU can pre-train."""
    net = Builder(**options)
    for channels in (32, 64, 128, 256):
        net.conv(net.scaled(channels), 3, stride=2, padding=1)
    return net.finish(classes, average=True)


def mobilenet(classes: int = 10, **options: Unpack[Options]) -> nn.Sequential:
    """A small MobileNet: a convolution, then six pairs of depthwise and pointwise ones."""
    net = Builder(**options)
    net.conv(net.scaled(32), 3, padding=1)
    for channels, stride in ((64, 2), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1)):
        net.conv(net.channels, 3, stride=stride, padding=1, groups=net.channels)
        net.conv(net.scaled(channels), 1)
    return net.finish(classes, average=True)


class BasicBlock(nn.Module):
    """Two convolutions and a shortcut. The sum is quantised, so every convolution reads codes."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, weight_bits: Bits, act_bits: Bits
    ) -> None:
        super().__init__()
        shared: dict[str, Any] = {"bits": weight_bits, "bias": False}
        self.conv1 = conv2d(inputs, outputs, 3, stride=stride, padding=1, **shared)
        self.norm1 = nn.BatchNorm2d(outputs)
        self.act1 = activation(act_bits)
        self.conv2 = conv2d(outputs, outputs, 3, padding=1, **shared)
        self.norm2 = nn.BatchNorm2d(outputs)
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1 or inputs != outputs:
            conv = conv2d(inputs, outputs, 1, stride=stride, **shared)
            self.shortcut = nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs)))
        # A shortcut of signs sits at +-1: a window of 1 would stop half its gradient in each block.
        self.act2 = activation(act_bits, window=2.0)

    def forward(self, x: Tensor) -> Tensor:
        y = self.act1(self.norm1(self.conv1(x)))
        return self.act2(self.norm2(self.conv2(y)) + self.shortcut(x))


_IMAGENET_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}


def resnet(
    depth: int, classes: int = 10, *, large_images: bool = False, **options: Unpack[Options]
) -> nn.Sequential:
    """ResNet-18 or -34, or a CIFAR ResNet of depth 6n + 2 (8, 20, 56, 110 ...).

    `large_images` starts with ImageNet's strided 7 x 7 convolution and pooling, not a 3 x 3 one.
    """
    blocks: tuple[int, ...]
    if depth in _IMAGENET_BLOCKS:
        first, blocks = 64, _IMAGENET_BLOCKS[depth]
    elif depth >= 8 and depth % 6 == 2:
        first, blocks = 16, (depth // 6,) * 3
    else:
        raise LowbitError(f"A ResNet's depth is 18, 34 or 6n + 2 (20, 56, 110); got {depth!r}.")
    net = Builder(**options)
    if large_images:
        net.conv(net.scaled(first), 7, nn.MaxPool2d(3, 2, 1), stride=2, padding=3)
    else:
        net.conv(net.scaled(first), 3, padding=1)
    for stage, count in enumerate(blocks):
        outputs = net.scaled(first * 2**stage)
        for i in range(count):
            stride = 2 if stage and not i else 1
            block = BasicBlock(net.channels, outputs, stride, net.weight_bits, net.act_bits)
            net.model.add_module(f"block{stage + 1}_{i + 1}", block)
            net.channels = outputs
    return net.finish(classes, average=True)
