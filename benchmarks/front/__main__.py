"""Time to the front, beside Ray Tune and Optuna.

python -m benchmarks.front [mnist] [cifar] [fashion] [--seeds 0 1 2] [--variants tpe plain stock]

A run takes the machine for 10 minutes (the yardstick) or 2.5 (ours). Runs are kept in the cache
folder, so the same command again resumes; `--again` repeats ours after a change.
"""

import argparse
from pathlib import Path

import moocore
import numpy as np
from matplotlib.figure import Figure

from benchmarks.front import runs
from benchmarks.front.ours import VARIANTS
from benchmarks.front.problems import PROBLEMS, Problem

YARDSTICK_S = 600


def hypervolumes(run: runs.Run, problem: Problem, seconds: int) -> np.ndarray:
    """After each second, as a share of the problem's box on log axes."""
    low, high = np.log([problem.errors, problem.sizes]).T
    volumes, points = np.zeros(seconds + 1), []
    for trial in run:
        point = np.log([trial["error"], problem.packed_bytes(trial["params"])])
        points.append(((point - low) / (high - low)).clip(0, 1))
        volumes[int(np.ceil(trial["seconds"])) :] = moocore.hypervolume(points, ref=[1, 1])
    return volumes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS), help=", ".join(PROBLEMS))
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    parser.add_argument("--variants", nargs="+", default=["default"], choices=VARIANTS)
    parser.add_argument("--seconds", type=int, default=YARDSTICK_S // 4, help="of our runs")
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--plot", type=Path, default=Path("front.png"))
    options = parser.parse_args()
    figure = Figure((3.6 * len(options.problems), 3.2), layout="constrained")
    plots = figure.subplots(1, len(options.problems), squeeze=False)[0]
    print("| Problem | Side | Trials | Hypervolume at 150 s | At the end | Reaches the goal |")
    for plot, name in zip(plots, options.problems, strict=True):
        for side in ["yardstick", *options.variants]:
            if side == "yardstick":
                seconds = YARDSTICK_S
                done = [runs.timed(side, [name, seed], seconds) for seed in options.seeds]
            else:
                seconds, calls = options.seconds, [[name, seed, side] for seed in options.seeds]
                done = [runs.timed("ours", call, seconds, options.again) for call in calls]
            curves = np.array([hypervolumes(run, PROBLEMS[name], seconds) for run in done])
            curve = np.median(curves, 0)
            if side == "yardstick":
                goal = curve[-1]
            reached = f"{np.argmax(curve >= goal)} s" if curve[-1] >= goal else "no"
            trials, quarter = np.median(list(map(len, done))), curve[: YARDSTICK_S // 4 + 1][-1]
            print(f"| {name} | {side} | {trials:g} | {quarter:.3f} | {curve[-1]:.3f} | {reached} |")
            label = {"yardstick": "Ray Tune + Optuna", "default": "lowbit-bench"}.get(side, side)
            (line,) = plot.plot(curve, label=label)
            spread = curves.min(0), curves.max(0)
            plot.fill_between(range(len(curve)), *spread, color=line.get_color(), alpha=0.2, lw=0)
        plot.axhline(goal, color="grey", linestyle=":", linewidth=1)
        plot.set(title=name, xlabel="Seconds from the start", xlim=(0, YARDSTICK_S))
        plot.set_ylim(goal - 0.15, goal + 0.06)
    plots[0].set_ylabel("Hypervolume")
    plots[0].legend(loc="lower right")
    figure.savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()
