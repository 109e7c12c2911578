"""Ways to train and compress a model, on one shared loop."""

from lowbit_bench.recipes.base import Job, Recipe, Teacher, Trained
from lowbit_bench.recipes.contrastive import Contrastive, Views
from lowbit_bench.recipes.devices import pick_device
from lowbit_bench.recipes.dnas import DNAS
from lowbit_bench.recipes.evaluation import predict
from lowbit_bench.recipes.ptq import PTQ
from lowbit_bench.recipes.qat import QAT
from lowbit_bench.recipes.try_and_learn import TryAndLearn
from lowbit_bench.recipes.weights import load_weights, weights_bytes

__all__ = [
    "DNAS",
    "PTQ",
    "QAT",
    "Contrastive",
    "Job",
    "Recipe",
    "Teacher",
    "Trained",
    "TryAndLearn",
    "Views",
    "load_weights",
    "pick_device",
    "predict",
    "weights_bytes",
]
