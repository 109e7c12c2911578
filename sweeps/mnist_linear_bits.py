"""One binary layer from the 784 x 8 bits of the raw pixels to 10 classes, beside the float one."""

from torch import nn

import lowbit_bench as lb


def classifier(p):
    if p["bits"] == 32:
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
    return nn.Sequential(lb.models.BitPlanes(), lb.models.linear(784 * 8, 10, bits=p["bits"]))


sweep = lb.Sweep(
    # Where MNIST cannot be had, go on with 5,000 of its images, recorded under another name.
    data=lb.data.mnist(allow_stand_in=True),
    space={"bits": [1], "lr": [2e-4, 5e-4, 1e-3]},
    model=classifier,
    recipe=lambda p: lb.recipes.QAT(epochs=10, lr=p["lr"], plain=True),
    baseline={"bits": 32, "lr": 5e-3},
    targets=["cpu"],
    trials=3,
)
