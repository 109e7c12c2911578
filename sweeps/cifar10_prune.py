"""Try-and-learn pruning on CIFAR-10: how many filters can go within a bound on the drop?

Each trial brings a second one, pruned by L1 norm to the same counts.
"""

import lowbit_bench as lb

SCALE = "small"  # for two cores; "vgg16" and "resnet18" are the paper's, for a GPU

small = SCALE == "small"
in_float = {"weight_bits": 32, "act_bits": 32}
networks = {
    "small": lambda p: lb.models.vgg16(width=0.125, **in_float),
    "vgg16": lambda p: lb.models.vgg16(**in_float),
    "resnet18": lambda p: lb.models.resnet(18, **in_float),
}
if small:
    budget = {"search_epochs": 3, "agent_steps": 10, "try_steps": 1, "layer_steps": 25, "epochs": 2}
else:
    budget = {"search_epochs": 40, "agent_steps": 200, "try_steps": 20, "layer_steps": 2000}
    budget["epochs"] = 40
augment = [lb.data.Crop(2 if small else 4), lb.data.Flip()]

sweep = lb.Sweep(
    name="cifar10_prune" if small else f"cifar10_prune-{SCALE}",
    # Takes $LOWBIT_BENCH_DATA/cifar10-jpeg if it is there.
    data=lb.data.cifar10(prefer_jpeg=True, augment=augment),
    space={"bound": [2, 0.5, 1, 4], "mode": ["joint", "sequential"]},
    model=networks[SCALE],
    recipe=lambda p: lb.recipes.TryAndLearn(
        bound=p["bound"],
        mode=p["mode"],
        layers="*conv*",
        batch_size=128,
        float_recipe=lb.recipes.QAT(
            epochs=8 if small else 150, lr=5e-3, batch_size=128, plain=True
        ),
        **budget,
    ),
    first=[{"bound": 2, "mode": "sequential"}, {"bound": 2}],
    trials=2 if small else 8,
)
