"""How accurate a 784-256-256-256-10 net of binary weights and activations gets in 60 epochs.

lowbit-bench sweep benchmarks/binary_mnist.py && lowbit-bench best binary_mnist

The first layer reads each pixel's byte, or one bit: whether it is 128 or more.
"""

from torch import nn

import lowbit_bench as lb


def model(p):
    network = lb.models.mlp(784, [256] * 3, 10, weight_bits=1, act_bits=1, **p)
    # Sums of signs have no learned scale, and grow too sure of themselves in a long training.
    network.classifier_norm = nn.BatchNorm1d(10)
    return network


sweep = lb.Sweep(
    data=lb.data.mnist(augment=lb.data.Crop(1)),
    space={"input_bits": [8, 1]},
    model=model,
    recipe=lambda p: lb.recipes.QAT(epochs=60, lr=1e-2),
    objectives=["accuracy"],
    baseline=False,
    first=[{"input_bits": 8}],
    trials=2,
)
