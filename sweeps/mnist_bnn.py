"""MNIST MLPs from 1 to 8 bits, pruned and distilled: a few minutes on two cores."""

from optuna.distributions import FloatDistribution

import lowbit_bench as lb

sweep = lb.Sweep(
    # Where MNIST cannot be had, go on with 5,000 of its images, recorded under another name.
    data=lb.data.mnist(allow_stand_in=True),
    space={
        "width": [64, 128, 256],
        "weight_bits": [1, 2, 4, 8],
        "act_bits": [1, 2, 4, 8],
        "prune": [0.0, 0.5, 0.75],
        "temperature": FloatDistribution(1, 8, log=True),
    },
    model=lambda p: lb.models.mlp(
        784, [p["width"]] * 3, 10, weight_bits=p["weight_bits"], act_bits=p["act_bits"]
    ),
    recipe=lambda p: lb.recipes.QAT(
        epochs=8, lr=1e-2, prune=p["prune"], temperature=p["temperature"]
    ),
    targets=["cpu"],
    trials=40,
)
