"""Networks that score every pixel, for images whose sides are multiples of 32.

They take the options of the classifiers in cnns.py.
"""

from typing import Any, Unpack

import torch
from torch import nn

from lowbit_bench.models.blocks import conv2d
from lowbit_bench.models.cnns import Options, _Builder

_VGG16 = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # channels and convolutions of a stage


def fcn32s(classes: int, **options: Unpack[Options]) -> nn.Sequential:
    """Long et al.'s FCN-32s with batch-norm: VGG-16 with convolutions for its dense layers. Its
    scores are enlarged 32 times by five fixed bilinear doublings."""
    net = _encoder(options)
    net.conv(net.scaled(4096), 7, padding=3)
    net.conv(net.scaled(4096), 1)
    net.model.classifier = conv2d(net.channels, classes, 1, bits=net.outer)
    for step in range(1, len(_VGG16) + 1):
        net.model.add_module(f"up{step}", nn.Upsample(scale_factor=2))
        net.model.add_module(f"up{step}_blend", _blend(classes))
    return net.model


def segnet(classes: int, **options: Unpack[Options]) -> nn.Sequential:
    """Badrinarayanan et al.'s SegNet: VGG-16's convolutions and their mirror image. It enlarges by
    repeating pixels, as the integer graph does not keep the positions of pooled maxima."""
    net = _encoder(options)
    for stage, (channels, depth) in reversed(list(enumerate(_VGG16))):
        net.model.add_module(f"up{len(_VGG16) - stage}", nn.Upsample(scale_factor=2))
        for _ in range(depth - 1):
            net.conv(net.scaled(channels), 3, padding=1)
        if stage:
            net.conv(net.scaled(_VGG16[stage - 1][0]), 3, padding=1)
    net.model.classifier = conv2d(net.channels, classes, 3, padding=1, bits=net.outer)
    return net.model


def _encoder(options: Any) -> _Builder:
    net = _Builder(**options)
    for channels, depth in _VGG16:
        for i in range(1, depth + 1):
            net.conv(net.scaled(channels), 3, nn.MaxPool2d(2) if i == depth else None, padding=1)
    return net


def _blend(channels: int) -> nn.Conv2d:
    """After each pixel has been repeated twice each way, this makes the enlargement bilinear."""
    conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
    taps = torch.tensor([0.25, 0.5, 0.25])
    conv.weight.requires_grad_(False).copy_(taps.outer(taps))
    return conv
