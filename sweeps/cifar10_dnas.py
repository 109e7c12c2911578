"""DNAS on CIFAR-10: a learned bit-width for each block, against one width for all."""

import lowbit_bench as lb
from lowbit_bench.data.download import data_folder

# "small" is for two cores. The paper's, for a GPU: "resnet20", "resnet56" and "resnet110", and on
# $LOWBIT_BENCH_DATA/imagenet/{train,val}/<class>/, "imagenet18" and "imagenet34".
SCALE = "small"

small, imagenet = SCALE == "small", SCALE.startswith("imagenet")
depth = 14 if small else int(SCALE.removeprefix("resnet").removeprefix("imagenet"))
augment = [lb.data.Crop(2 if small else 16 if imagenet else 4), lb.data.Flip()]
if imagenet:
    data = lb.data.image_folder(data_folder("imagenet"), size=224, test=0.01, augment=augment)
else:  # takes $LOWBIT_BENCH_DATA/cifar10-jpeg if it is there
    data = lb.data.cifar10(prefer_jpeg=True, augment=augment)
classes = len(data.classes)
budget = (
    {"search_epochs": 2, "warm_up": 0, "epochs": 1, "samples": 0}
    if small
    else {"search_epochs": 90, "warm_up": 10, "epochs": 90, "samples": 4, "theta_lr": 5e-3}
)


def space(trial):
    if trial.suggest_categorical("bits", ["learned", "2", "3"]) == "learned":
        trial.suggest_float("cost_weight", 0.5, 16, log=True)
        trial.suggest_float("temperature", 1, 5, log=True)
        trial.suggest_float("decay", *((0.8, 1.6) if small else (0.02, 0.05)), log=True)


def recipe(p):
    search = {name: value for name, value in p.items() if name != "bits"}
    return lb.recipes.DNAS(
        cost="size",  # or "bit_ops", or "latency" on the sweep's first target
        candidates=None if p["bits"] == "learned" else [int(p["bits"])],
        batch_size=128,
        float_recipe=lb.recipes.QAT(
            epochs=4 if small else 150, lr=1e-2, batch_size=128, plain=True
        ),
        **search,
        **budget,
    )


sweep = lb.Sweep(
    name="cifar10_dnas" if small else f"cifar10_dnas-{SCALE}",
    data=data,
    space=space,
    model=lambda p: lb.models.resnet(
        depth,
        classes,
        width=0.5 if small else 1,
        large_images=imagenet,
        weight_bits=32,
        act_bits=32,
    ),
    recipe=recipe,
    first=[{"bits": "learned"}, {"bits": "2"}, {"bits": "3"}],
    trials=2 if small else 12,
)
