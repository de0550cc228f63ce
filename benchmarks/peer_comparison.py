"""The README's figures: the default beside synthpop-py, on public tables from a package.

python benchmarks/peer_comparison.py [TABLE ...]

Each synthesizer sees half of a table, and `synthwright.evaluate` scores its output against both
halves. Where the outside referee is present, its scores are printed too.
"""

import sys
import tempfile
import warnings
from functools import partial

import pandas as pd
from common import HAS_REFEREE, measure_seconds, print_table, read_frame, split_table
from fidelity import compute_scores
from synthesis_speed import run_peer

import synthwright

TABLES = ("gss_wages", "diamonds", "cps1988", "yrbss", "happiness")
METRICS = (
    "membership_reconstruction",
    "membership_distance",
    "copied_values",
    "three_way",
    "detection_auc",
)
REFEREE_SCORES = ["member_by_reconstruction", "population_3way", "detection"]
SYNTHESIZERS = {
    "Synthwright": lambda frame: synthwright.synthesize(frame)[0],
    "synthpop-py": run_peer,
}


def score_synthesizer(halves, synthesize):
    """One draw's worst score on each of `METRICS`, and the median seconds of three more draws."""
    training, holdout = (read_frame(halves / name) for name in ("train.csv", "holdout.csv"))
    synthetic = synthesize(training)
    measurements = synthwright.evaluate(training, synthetic, holdout=holdout).measurements
    overall = measurements[measurements.subgroup.isna()]
    scores = overall.groupby("metric").value.max().reindex(METRICS)
    scores["seconds"] = measure_seconds(partial(synthesize, training))
    if HAS_REFEREE:
        referee_scores = compute_scores(halves, lambda _: synthetic)[REFEREE_SCORES]
        scores = pd.concat([scores, referee_scores.add_prefix("referee: ")])
    return scores


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory:
        rows = {
            (name, tool): score_synthesizer(split_table(name, directory), synthesize)
            for name in sys.argv[1:] or TABLES
            for tool, synthesize in SYNTHESIZERS.items()
        }
    scores = pd.DataFrame(rows).T.rename_axis(["table", "synthesizer"])
    print_table(scores.round(3))
    print_table(scores.groupby("synthesizer").mean().round(3))
    seconds = scores.seconds.unstack()
    ratios = seconds["synthpop-py"] / seconds["Synthwright"]
    print(f"{ratios.prod() ** (1 / len(ratios)):.1f} times as fast (geometric mean)")


if __name__ == "__main__":
    main()
