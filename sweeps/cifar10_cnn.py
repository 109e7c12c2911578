"""Narrow CNVs on CIFAR-10, sized for two cores. With a GPU, add width 1 and many more epochs."""

import lowbit_bench as lb

sweep = lb.Sweep(
    # Takes $LOWBIT_BENCH_DATA/cifar10-jpeg if it is there. Long runs gain from lb.data.Crop(4) too.
    data=lb.data.cifar10(prefer_jpeg=True, augment=lb.data.Flip()),
    space={"width": [0.125, 0.25], "bits": [1, 2, 4]},
    model=lambda p: lb.models.cnv(width=p["width"], weight_bits=p["bits"], act_bits=p["bits"]),
    recipe=lambda p: lb.recipes.QAT(epochs=5, lr=1e-2, batch_size=128, plain=True),
    targets=["cpu"],
    trials=6,
)
