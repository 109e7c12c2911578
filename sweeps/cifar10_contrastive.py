"""Contrastive pre-training on CIFAR-10: how does the temperature bear on a low-bit encoder?

As shipped, it is sized for two cores. Each temperature is pre-trained once, for all bit-widths.
"""

from sklearn.metrics import top_k_accuracy_score

import lowbit_bench as lb

PUBLISHED = False  # True: ResNet-18 for 400 epochs, which needs a GPU

if PUBLISHED:
    temperatures = [0.5]
    budget = {"epochs": 400, "batch_size": 256, "hidden": 2048, "projection": 256}
else:
    temperatures = [0.2, 0.5, 0.1]
    budget = {"epochs": 5, "batch_size": 64, "hidden": 256, "projection": 64, "lr": 0.3}
    budget |= {"views": lb.recipes.Views(min_area=0.3), "tune_epochs": 1}


def model(p):
    bits = {"weight_bits": p["bits"], "act_bits": p["bits"], "outer_bits": max(8, p["bits"])}
    return lb.models.resnet(18, **bits) if PUBLISHED else lb.models.convnet(width=0.5, **bits)


sweep = lb.Sweep(
    name="cifar10_contrastive_published" if PUBLISHED else None,
    data=lb.data.cifar10(prefer_jpeg=True),
    space={"temperature": temperatures, "bits": [1, 2, 4, 8]},
    model=model,
    # "sogclr" holds the temperature, and "isogclr" learns one for each image from there.
    recipe=lambda p: lb.recipes.Contrastive(
        loss="isogclr" if PUBLISHED else "sogclr",
        temperature=p["temperature"],
        gamma=0.9,
        eta=0.03,
        rho=0.4,
        beta=0.5,
        **budget,
    ),
    metrics={"top5": lambda scores, labels: top_k_accuracy_score(labels, scores, k=5)},
    # All temperatures first, so that workers pre-train side by side and not wait for each other.
    first=[{"temperature": t, "bits": 8} for t in reversed(temperatures)],
    trials=4 * len(temperatures),
)
