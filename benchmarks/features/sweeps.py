"""Small sweeps of made-up images. $FEATURE picks one, and $SCALE multiplies its samples, and the
weights of `mlp`."""

import os

import numpy as np

import lowbit_bench as lb

RECIPES = {
    "QAT": lb.recipes.QAT(epochs=1, prune=0.5, temperature=2, batch_size=128),
    "mlp": lb.recipes.QAT(epochs=1, fan_in={"dense1": 8}),  # so that it is quick to run encrypted
    "PTQ": lb.recipes.PTQ(float_recipe=(brief := lb.recipes.QAT(epochs=1, batch_size=128))),
    "TryAndLearn": lb.recipes.TryAndLearn(
        search_epochs=1, epochs=1, agent_steps=1, masks=2, try_steps=1, float_recipe=brief
    ),
    "DNAS": lb.recipes.DNAS(search_epochs=2, epochs=1, float_recipe=brief),
    "Contrastive": lb.recipes.Contrastive(epochs=1, hidden=64, projection=16, tune_epochs=1),
}


def images(scale: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class is a pattern under noise."""
    rng = np.random.default_rng(0)
    y = np.arange(1000 * scale) % 10
    x = rng.integers(0, 128, (10, 1, 16, 16))[y] + rng.integers(0, 128, (len(y), 1, 16, 16))
    return x.astype(np.uint8), y


def declared(feature: str, scale: int) -> lb.Sweep:
    def model(p):
        if feature == "mlp":
            return lb.models.mlp(256, [8 * scale], 10, weight_bits=1, act_bits=1)
        return lb.models.convnet(width=0.125, channels=1, weight_bits=4, act_bits=4)

    return lb.Sweep(
        name=feature,
        data=lb.data.arrays(*images(scale)),
        space={},
        model=model,
        recipe=lambda p: RECIPES[feature],
        trials=1,
    )


if "FEATURE" in os.environ:
    sweep = declared(os.environ["FEATURE"], int(os.environ["SCALE"]))
