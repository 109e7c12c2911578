"""The fastest MNIST classifier on encrypted images, with no input that can overflow it."""

import lowbit_bench as lb

sweep = lb.Sweep(
    # Shifts by a pixel are worth over half a point here. 5,000 images if MNIST cannot be had.
    data=lb.data.mnist(allow_stand_in=True, augment=lb.data.Crop(1)),
    space={"accumulator_bits": [6], "width": [32, 48, 64, 72, 80, 96], "act_bits": [3, 4]},
    model=lambda p: lb.models.mlp(
        784,
        [p["width"]],
        10,
        input_bits=1,
        weight_bits=2,
        act_bits=p["act_bits"],
        classifier_bits=4,  # no look-up follows it, so it can be dense and wider
    ),
    # Training prunes each neuron's inputs until its sum fits.
    recipe=lambda p: lb.recipes.QAT(
        epochs=30, lr=0.02, plain=True, accumulator_bits={"dense1": p["accumulator_bits"]}
    ),
    targets=[lb.targets.FHE(encrypted_samples=3)],
    objectives=["accuracy", "latency_s"],
    trials=12,
)
