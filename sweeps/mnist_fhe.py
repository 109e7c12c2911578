"""The fastest MNIST classifier on encrypted images, with no input that can overflow it."""

import lowbit_bench as lb

START = {"width": 96, "input_bits": 1, "weight_bits": 2, "act_bits": 3, "fan_in": 60}
START |= {"accumulator_bits": 6, "rounding": 0, "p_error": 2**-40}

sweep = lb.Sweep(
    data=lb.data.mnist(allow_stand_in=True),  # 5,000 images if MNIST cannot be had
    space={
        "width": [48, 64, 80, 96, 112, 128],
        "input_bits": [1, 2],
        "weight_bits": [2, 3],
        "act_bits": [2, 3],
        "fan_in": [18, 32, 44, 60],
        "accumulator_bits": [6, 7],
        "rounding": [0, 4, 5],  # approximate, to this many bits; 0 is none
        "p_error": [2**-40, 1e-5],
    },
    first=[START],
    model=lambda p: lb.models.mlp(
        784,
        [p["width"]],
        10,
        input_bits=p["input_bits"],
        weight_bits=p["weight_bits"],
        act_bits=p["act_bits"],
        classifier_bits=4,  # no look-up follows it, so it can be dense and wider
    ),
    recipe=lambda p: lb.recipes.QAT(
        epochs=20,
        lr=0.01,
        temperature=3,
        fan_in={"dense1": p["fan_in"]},
        accumulator_bits={"dense1": p["accumulator_bits"]},
    ),
    targets=[
        lambda p: lb.targets.FHE(
            rounding_bits=p["rounding"] or None, approximate=p["rounding"] > 0, p_error=p["p_error"]
        )
    ],
    baseline={**START, "width": 512},
    # Otherwise a higher error probability would push every exact model off the front.
    objectives={"accuracy": "maximize", "latency_s": "minimize", "params_p_error": "minimize"},
    constraints=["latency_s < 2.5"],
    trials=32,
)
