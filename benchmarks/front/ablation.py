"""What each default of the search adds to the front: our side, with one thing left out.

python -m benchmarks.front.ablation [mnist] [cifar] [--variants default tpe ...] [--seconds 60]
"""

import numpy as np

from benchmarks.front import runs
from benchmarks.front.ours import VARIANTS
from benchmarks.front.problems import PROBLEMS


def main() -> None:
    parser = runs.parser(__doc__, ["mnist", "cifar"], seconds=60)
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS), choices=VARIANTS)
    options = parser.parse_args()
    print("| Problem | Left out | Trials | Hypervolume | Over the seeds |")
    for name in options.problems:
        for variant in options.variants:
            done = runs.ours(name, variant, options)
            ends = runs.hypervolumes(done, PROBLEMS[name], options.seconds)[:, -1]
            trials = np.median(list(map(len, done)))
            figures = f"{trials:g} | {np.median(ends):.3f} | {ends.min():.3f} to {ends.max():.3f}"
            print(f"| {name} | {VARIANTS[variant]} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
