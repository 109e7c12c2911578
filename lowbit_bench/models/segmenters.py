"""Networks that score every pixel, for images whose sides are multiples of 32.

They take the options of the classifiers in cnns.py.
"""

from typing import Unpack

import torch
from torch import nn

from lowbit_bench.models.blocks import conv2d
from lowbit_bench.models.cnns import VGG_STAGES, Options, vgg_convolutions


def fcn32s(classes: int, **options: Unpack[Options]) -> nn.Sequential:
    """Long et al.'s FCN-32s with batch-norm: VGG-16 with convolutions for its dense layers. Its
    scores are enlarged 32 times by five fixed bilinear doublings."""
    net = vgg_convolutions(options)
    net.conv(net.scaled(4096), 7, padding=3)
    net.conv(net.scaled(4096), 1)
    net.model.classifier = conv2d(net.channels, classes, 1, bits=net.outer)
    for step in range(1, len(VGG_STAGES) + 1):
        net.model.add_module(f"up{step}", nn.Upsample(scale_factor=2))
        net.model.add_module(f"up{step}_blend", _blend(classes))
    return net.model


def segnet(classes: int, **options: Unpack[Options]) -> nn.Sequential:
    """Badrinarayanan et al.'s SegNet: VGG-16's convolutions and their mirror image. It enlarges by
    repeating pixels, as the integer graph does not keep the positions of pooled maxima."""
    net = vgg_convolutions(options)
    for stage, (channels, depth) in reversed(list(enumerate(VGG_STAGES))):
        net.model.add_module(f"up{len(VGG_STAGES) - stage}", nn.Upsample(scale_factor=2))
        for _ in range(depth - 1):
            net.conv(net.scaled(channels), 3, padding=1)
        if stage:
            net.conv(net.scaled(VGG_STAGES[stage - 1][0]), 3, padding=1)
    net.model.classifier = conv2d(net.channels, classes, 3, padding=1, bits=net.outer)
    return net.model


def _blend(channels: int) -> nn.Conv2d:
    """After each pixel has been repeated twice each way, this makes the enlargement bilinear."""
    conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
    taps = torch.tensor([0.25, 0.5, 0.25])
    conv.weight.requires_grad_(False).copy_(taps.outer(taps))
    return conv
