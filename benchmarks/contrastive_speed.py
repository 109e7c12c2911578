"""Times augmentation plus loss for an epoch of CIFAR-10, beside per-image PIL plus LibAUC.

python -m benchmarks.contrastive_speed [--images N] [--batch 256] [--loss isogclr]

No encoder runs: both losses get the same embeddings, and are differentiated down to them. Each
side has one thread and takes turns with the other. Then ours runs alone, to show its memory.
"""

import argparse
import math
import random
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout

import numpy as np
import psutil
import torch
from libauc.losses import GCLoss_v1
from PIL import Image, ImageEnhance
from torch import Tensor

import lowbit_bench as lb
from lowbit_bench.data import Dataset, Split
from lowbit_bench.recipes.batches import Feed
from lowbit_bench.recipes.contrastive.pretraining import NormalisedViews, Pretraining
from lowbit_bench.targets import host

Batches = Iterator[tuple[Tensor, Tensor]]  # both views of each image, and the images' rows


def pil_view(image: Image.Image) -> np.ndarray:
    """The PIL calls of the usual pipeline, at the strengths of `Views()`."""
    size = image.width
    box = (0, 0, size, size)
    for _ in range(10):
        area, aspect = random.uniform(0.08, 1) * size**2, (4 / 3) ** random.uniform(-1, 1)
        width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if max(width, height) <= size:
            left, top = random.randint(0, size - width), random.randint(0, size - height)
            box = (left, top, left + width, top + height)
            break
    image = image.resize(image.size, Image.Resampling.BILINEAR, box)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if random.random() < 0.8:
        for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = change(image).enhance(random.uniform(0.6, 1.4))
        hsv = np.array(image.convert("HSV"))
        hsv[..., 0] += random.randint(-25, 25) % 256
        image = Image.frombytes("HSV", image.size, hsv.tobytes()).convert("RGB")
    if random.random() < 0.2:
        image = image.convert("L").convert("RGB")
    return np.asarray(image)


class Side:
    """Our pipeline or the peer's."""

    def __init__(self, ours: bool, data: Dataset, split: Split, options: Pretraining) -> None:
        self.data, self.batch, self.batches = data, options.batch_size, self._per_image
        self.embeddings = torch.randn(2, self.batch, options.projection, requires_grad=True)
        if ours:
            self.feed = Feed(data, split, torch.device("cpu"))
            self.views, self.batches = NormalisedViews(options.views, data), self._batched
            self.loss = options.loss_for(len(split))
            return
        self.images = [Image.fromarray(x.transpose(1, 2, 0)) for x in split.x]
        settings = {name: getattr(options, name) for name in ("gamma", "rho", "eta", "beta")}
        learned = options.loss == "isogclr"
        with redirect_stdout(sys.stderr):
            self.loss = GCLoss_v1(
                len(split), options.temperature, device="cpu", enable_isogclr=learned, **settings
            )

    def _batched(self) -> Batches:
        return ((self.views(batch.x), batch.rows) for batch in self.feed.shuffled(self.batch))

    def _per_image(self) -> Batches:
        order = torch.randperm(len(self.images))
        for rows in order.tensor_split(math.ceil(len(order) / self.batch)):
            views = np.stack([pil_view(self.images[row]) for row in rows.tolist() * 2])
            yield self.data.normalize(torch.from_numpy(views).permute(0, 3, 1, 2)), rows

    def epoch(self) -> tuple[float, float]:
        """Seconds in all, and those of the loss."""
        start, in_loss = time.perf_counter(), 0.0
        for _, rows in self.batches():
            before = time.perf_counter()
            loss = self.loss(*self.embeddings[:, : len(rows)], rows)
            torch.autograd.grad(loss, self.embeddings)
            in_loss += time.perf_counter() - before
        return time.perf_counter() - start, in_loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, help="default: the whole training split")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--loss", choices=["sogclr", "isogclr"], default="isogclr")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    data = lb.data.cifar10(prefer_jpeg=True)
    split = Split(data.train.x[: args.images], data.train.y[: args.images])
    options = Pretraining(loss=args.loss, batch_size=args.batch)
    ours, peer = (Side(is_ours, data, split, options) for is_ours in (True, False))
    print(f"{host.device_name()}; {len(split)} images of {data.name}; {args}")

    sides = {"Ours": ours, "PIL + LibAUC": peer}
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    for _ in range(args.rounds):
        for name, side in sides.items():
            times[name].append(side.epoch())
    print("\n| Median seconds an epoch | Augmentation | Loss | Both |\n|---|---|---|---|")
    medians = {name: np.median(epochs, axis=0) for name, epochs in times.items()}
    for name, (both, loss) in medians.items():
        print(f"| {name} | {both - loss:.2f} | {loss:.2f} | {both:.2f} |")
    print(f"\nGain: {medians['PIL + LibAUC'][0] / medians['Ours'][0]:.1f}x")

    resident = [psutil.Process().memory_info().rss]
    for _ in range(5):
        ours.epoch()
        resident.append(psutil.Process().memory_info().rss)
    print(
        "Our growth in MB after each further epoch:", (np.array(resident[1:]) - resident[0]) / 1e6
    )


if __name__ == "__main__":
    main()
