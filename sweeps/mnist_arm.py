"""MNIST on an ARM board: what do 1, 2, 4 and 8 bits buy against float on the same core?

    lowbit-bench sweep mnist_arm --target ssh://pi@raspberrypi

Without --target, this machine's times steer the search, and an emulator checks the ARM build.
"""

import lowbit_bench as lb

sweep = lb.Sweep(
    data=lb.data.mnist(allow_stand_in=True),
    space={"width": [64, 128, 256], "bits": [1, 2, 4, 8]},
    model=lambda p: lb.models.mlp(
        784, [p["width"]] * 3, 10, weight_bits=p["bits"], act_bits=p["bits"]
    ),
    recipe=lambda p: lb.recipes.QAT(epochs=5),
    # The same layers as the float baseline, so that the times compare like with like.
    first=[{"width": 256, "bits": 1}, {"width": 256, "bits": 8}],
    targets=["cpu", "qemu:aarch64"],
    trials=12,
)
