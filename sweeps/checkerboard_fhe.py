"""The fastest encrypted model of a checkerboard. Try `checkerboard(rotation=30)` too."""

from torch import nn

import lowbit_bench as lb


def model(p):
    network = lb.models.mlp(
        2,
        [p["width"]] * p["depth"],
        2,
        input_bits=p["input_bits"],
        weight_bits=p["weight_bits"],
        act_bits=p["act_bits"],
        classifier_bits=3,
    )
    network.input_range = nn.Identity()  # the points already lie in the unit square
    return network


def recipe(p):
    qat = lb.recipes.QAT(
        epochs=15,
        lr=0.02,
        plain=True,
        fan_in={f"dense{layer + 1}": p["fan_in"] for layer in range(p["depth"])},
    )
    return qat if p["method"] == "qat" else lb.recipes.PTQ(float_recipe=qat)


# Concrete ML's example. Its signed 3-bit inputs have four levels on the board, as 2 bits have here.
PUBLISHED = dict(width=100, depth=2, input_bits=2, weight_bits=3, act_bits=3, fan_in=20, rounding=0)  # noqa: C408

sweep = lb.Sweep(
    data=lb.data.checkerboard(),
    space={
        "method": ["qat", "ptq"],
        "width": [6, 8, 12, 16, 24, 40, 100],
        "depth": [1, 2],
        "input_bits": [2, 3, 4, 5],
        "weight_bits": [2, 3, 4],
        "act_bits": [1, 2, 3],
        "fan_in": [4, 8, 20],
        "rounding": [0, 4],
    },
    first=[{**PUBLISHED, "method": "qat"}, {**PUBLISHED, "method": "ptq"}],
    model=model,
    recipe=recipe,
    targets=[
        lambda p: lb.targets.FHE(rounding_bits=p["rounding"] or None, approximate=p["rounding"] > 0)
    ],
    baseline={**PUBLISHED, "method": "qat"},
    objectives=["accuracy", "latency_s"],
    constraints=["latency_s < 2"],
    trials=120,
)
