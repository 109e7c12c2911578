"""The fastest MNIST classifier on encrypted images, with no input that can overflow it."""

import lowbit_bench as lb

SAFE, RISKY = 2**-40, 1e-5  # the chance that one look-up errs

sweep = lb.Sweep(
    data=lb.data.mnist(allow_stand_in=True),  # 5,000 images if MNIST cannot be had
    space={
        "width": [48, 72, 88, 96, 128],
        "input_bits": [1, 2],
        "act_bits": [2, 3, 4],
        "accumulator_bits": [6, 7],
        "p_error": [SAFE, RISKY],
    },
    first=[
        {"width": width, "act_bits": bits, "p_error": p_error}
        for width, p_error in [(96, SAFE), (88, SAFE), (72, SAFE), (128, RISKY), (96, RISKY)]
        for bits in (3, 4)
    ],
    model=lambda p: lb.models.mlp(
        784,
        [p["width"]],
        10,
        input_bits=p["input_bits"],
        weight_bits=2,
        act_bits=p["act_bits"],
        classifier_bits=4,  # no look-up follows it, so it can be dense and wider
    ),
    # Training prunes each neuron's inputs until its sum fits.
    recipe=lambda p: lb.recipes.QAT(
        epochs=20, lr=0.01, temperature=3, accumulator_bits={"dense1": p["accumulator_bits"]}
    ),
    targets=[lambda p: lb.targets.FHE(p_error=p["p_error"], encrypted_samples=3)],
    baseline={"width": 512},
    # Otherwise a higher error probability would push every safer model off the front.
    objectives={"accuracy": "maximize", "latency_s": "minimize", "params_p_error": "minimize"},
    constraints=["latency_s < 4"],
    trials=16,
)
