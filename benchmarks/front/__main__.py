"""Time to the front, beside Ray Tune and Optuna.

python -m benchmarks.front [mnist] [cifar] [fashion] [--seeds 0 1 2] [--variants default tpe stock]

A run takes the machine for 10 minutes (the yardstick) or 2.5 (ours). Runs are kept in the cache
folder, so the same command again resumes; `--again` repeats ours after a change.
"""

import argparse
from pathlib import Path

import moocore
import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from benchmarks.front import runs
from benchmarks.front.ours import VARIANTS
from benchmarks.front.problems import PROBLEMS, Problem

YARDSTICK_S = 600
COLOURS = {"yardstick": "#D55E00", "default": "#0072B2", "tpe": "#009E73", "stock": "#CC79A7"}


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
    parser.add_argument("--plot", type=Path, default=Path("front.html"))
    options = parser.parse_args()
    figure = make_subplots(cols=len(options.problems), subplot_titles=options.problems)
    print("| Problem | Side | Trials | Hypervolume at 150 s | At the end | Reaches the goal |")
    for column, name in enumerate(options.problems, 1):
        for side in ["yardstick", *options.variants]:
            if side == "yardstick":
                seconds = YARDSTICK_S
                done = [runs.timed(side, [name, seed], seconds) for seed in options.seeds]
            else:
                seconds, calls = options.seconds, [[name, seed, side] for seed in options.seeds]
                done = [runs.timed("ours", call, seconds, options.again) for call in calls]
            curve = np.median([hypervolumes(run, PROBLEMS[name], seconds) for run in done], 0)
            if side == "yardstick":
                goal = curve[-1]
            reached = f"{np.argmax(curve >= goal)} s" if curve[-1] >= goal else "no"
            trials, quarter = np.median(list(map(len, done))), curve[: YARDSTICK_S // 4 + 1][-1]
            print(f"| {name} | {side} | {trials:g} | {quarter:.3f} | {curve[-1]:.3f} | {reached} |")
            line = {"color": COLOURS[side], "shape": "hv"}
            shown = np.where(curve > 0, curve, np.nan)
            trace = go.Scatter(y=shown, name=side, line=line, showlegend=column == 1)
            figure.add_trace(trace, 1, column)
        figure.add_hline(goal, row=1, col=column, line={"dash": "dot", "width": 1})
    figure.update_xaxes(title="Seconds from the process's start", range=[0, YARDSTICK_S])
    figure.update_layout(template="simple_white", yaxis_title="Hypervolume")
    figure.write_html(options.plot)


if __name__ == "__main__":
    main()
