"""Time to the front, beside Ray Tune and Optuna.

python -m benchmarks.front [mnist] [cifar] [fashion] [--seeds 0 1 2]

A run takes the machine for 10 minutes (the yardstick) or 2.5 (ours). Runs are kept in the cache
folder, so the same command again resumes; `--again` repeats ours after a change.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.front import runs
from benchmarks.front.problems import PROBLEMS

YARDSTICK_S = 600


def main() -> None:
    parser = runs.parser(__doc__, list(PROBLEMS), YARDSTICK_S // 4)
    parser.add_argument("--plot", type=Path, default=Path("front.png"))
    options = parser.parse_args()
    figure = Figure((3.6 * len(options.problems), 3.2), layout="constrained")
    plots = figure.subplots(1, len(options.problems), squeeze=False)[0]
    print("| Problem | Side | Trials | Hypervolume at 150 s | At the end | Reaches the goal |")
    for plot, name in zip(plots, options.problems, strict=True):
        theirs = [runs.timed("yardstick", [name, seed], YARDSTICK_S) for seed in options.seeds]
        goal = np.median(runs.hypervolumes(theirs, PROBLEMS[name], YARDSTICK_S)[:, -1])
        for side, done, seconds in (
            ("Ray Tune + Optuna", theirs, YARDSTICK_S),
            ("lowbit-bench", runs.ours(name, "default", options), options.seconds),
        ):
            curves = runs.hypervolumes(done, PROBLEMS[name], seconds)
            curve = np.median(curves, 0)
            reached = f"{np.argmax(curve >= goal)} s" if curve[-1] >= goal else "no"
            trials, quarter = np.median(list(map(len, done))), curve[: YARDSTICK_S // 4 + 1][-1]
            print(f"| {name} | {side} | {trials:g} | {quarter:.3f} | {curve[-1]:.3f} | {reached} |")
            (line,) = plot.plot(curve, label=side)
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
