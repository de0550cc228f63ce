"""Plot fidelity against leakage for each protection level, beside synthpop-py.

python benchmarks/frontier.py [PLOT]
"""

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
from common import print_table, split_table
from fidelity import PEER, SCORES, compute_scores, synthesize_frame
from matplotlib.figure import Figure
from synthesis_speed import run_peer

TABLE = "national2019"  # Of the large tables, the default leaks most on this one.
LEVELS = {"boosted": (0, 0.25, 0.6, 1), "cart": (0.25, 0.6)}
COLOURS = {"boosted": "#0b5cad", "cart": "#c2571a", PEER: "0.4"}
AXES = ["member_by_reconstruction", "population_3way"]


def plot_frontier(scores, path):
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.subplots()
    for method, colour in COLOURS.items():
        points = scores.loc[method, AXES]
        axes.plot(*points.to_numpy().T, "o-", color=colour, label=method)
        for level, point in points.iterrows():
            axes.annotate(level, tuple(point), xytext=(5, 5), textcoords="offset points")
    axes.set_xlabel("Leakage: membership by reconstruction (0 is none)")
    axes.set_ylabel("Error of three-way tables (1 is a fresh sample)")
    axes.margins(0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    warnings.simplefilter("ignore")
    synthesizers = {
        (method, str(level)): partial(synthesize_frame, method=method, protection=level)
        for method, levels in LEVELS.items()
        for level in levels
    }
    synthesizers["boosted, 5 implicates pooled", "0.25"] = partial(synthesize_frame, implicates=5)
    synthesizers[PEER, ""] = run_peer
    with tempfile.TemporaryDirectory() as directory:
        halves = split_table(TABLE, directory)
        scores = pd.DataFrame(
            {key: compute_scores(halves, synthesize) for key, synthesize in synthesizers.items()}
        ).T
    print_table(scores[SCORES[:4]].round(3).rename_axis(["method", "protection"]))
    default = Path(__file__).parents[1] / "docs/images/frontier.png"
    plot_frontier(scores, sys.argv[1] if sys.argv[1:] else default)


if __name__ == "__main__":
    main()
