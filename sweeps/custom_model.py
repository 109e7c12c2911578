"""A template for your own model and data. Copy it with `lowbit-bench init custom_model`."""

from sklearn.datasets import load_digits
from torch import nn

import lowbit_bench as lb

# 1. Your data. Or lb.data.image_folder("photos"), lb.data.csv("table.csv", label="class").
digits = load_digits()
data = lb.data.arrays(digits.images[:, None], digits.target, normalize="standard", name="digits")


# 2. Your model, in plain PyTorch.
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU())
        self.body = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32))
        self.pool = nn.MaxPool2d(2)
        self.head = nn.Linear(32 * 4 * 4, len(data.classes))

    def forward(self, x):
        x = self.stem(x)
        x = (x + self.body(x)).relu()
        return self.head(self.pool(x).flatten(1))


# 3. What to search. lb.quantize keeps the weights, so a trained model can stand in for Net():
#    then pass it as `baseline=` too, and lower the rate to about 1e-4.
sweep = lb.Sweep(
    data=data,
    space={"weight_bits": [1, 2, 4, 8], "act_bits": [1, 2, 4, 8], "prune": [0.0, 0.5]},
    model=lambda p: lb.quantize(
        Net(), weight_bits={"stem.*": 8, "*": p["weight_bits"]}, act_bits=p["act_bits"]
    ),
    recipe=lambda p: lb.recipes.QAT(epochs=5, lr=5e-3, prune=p["prune"]),
    targets=["cpu"],
    trials=12,
)
