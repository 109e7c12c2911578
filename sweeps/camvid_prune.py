"""Try-and-learn pruning of a segmentation network, on CamVid's street scenes.

It reads $LOWBIT_BENCH_DATA/camvid-small/{train,val,test}/{images,masks}/, which is not
downloaded: docs/data.md describes the layout. Accuracy is global pixel accuracy.
"""

import lowbit_bench as lb
from lowbit_bench.data.download import data_folder

SCALE = "small"  # for two cores; "segnet" and "fcn32s" are the paper's, for a GPU

CLASSES = "sky building pole road pavement tree sign fence car pedestrian cyclist"
small = SCALE == "small"
in_float = {"weight_bits": 32, "act_bits": 32}
networks = {
    "small": lambda p: lb.models.segnet(11, width=0.125, **in_float),
    "segnet": lambda p: lb.models.segnet(11, **in_float),
    "fcn32s": lambda p: lb.models.fcn32s(11, **in_float),
}

sweep = lb.Sweep(
    name="camvid_prune" if small else f"camvid_prune-{SCALE}",
    data=lb.data.segmentation_folder(
        data_folder("camvid-small" if small else "camvid"),
        classes=CLASSES.split(),
        ignore=11,
        size=(96, 128) if small else (352, 480),
        augment=[lb.data.Crop(8), lb.data.Flip()],
    ),
    space={"bound": [2, 4, 1]},
    model=networks[SCALE],
    recipe=lambda p: lb.recipes.TryAndLearn(
        bound=p["bound"],
        reward_share=0.1,
        search_epochs=15 if small else 100,
        epochs=8 if small else 100,
        batch_size=8,
        float_recipe=lb.recipes.QAT(epochs=40 if small else 300, batch_size=8, plain=True),
    ),
    first=[{"bound": 2}, {"bound": 4}],
    trials=2 if small else 3,
)
