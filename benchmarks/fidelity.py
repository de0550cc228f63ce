"""The default synthesizer beside synthpop-py, as the outside referee scores them.

python benchmarks/fidelity.py [--draws N] [--peer] [TABLE ...]
"""

import argparse
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
from common import (
    PEERS,
    REFEREE_TABLES,
    get_table_path,
    load_referee_module,
    print_table,
    read_frame,
    split_table,
)
lazy from synthesis_speed import run_peer

import synthwright

PEER = "synthpop-py"
SCORES = [
    "member_by_reconstruction",
    "population_3way",
    "detection",
    "member_by_distance",
    "member_by_tables",
    "rows_copied",
    "values_copied",
]
COPIES = SCORES[-2:]
MIN_LARGE_ROWS = 10_000
TARGETS = {"member_by_reconstruction": 0.1, "population_3way": 1.1, "detection": 0.06}


def synthesize_frame(frame, **plan):
    """All the implicates of `plan`, pooled."""
    return pd.concat(synthwright.synthesize(frame, {"synthesis": plan}), ignore_index=True)


def compute_scores(halves, synthesize, draw_count=1):
    """The mean of the referee's scores for `draw_count` results of `synthesize`."""
    # The module `reconstruction` imports `referee` by name.
    referee = sys.modules.setdefault("referee", load_referee_module("referee"))
    reconstruction, rows = load_referee_module("reconstruction"), []
    training = read_frame(halves / "train.csv")
    with tempfile.TemporaryDirectory() as name:
        directory, path = Path(name), Path(name, "synthetic.csv")
        for _ in range(draw_count):
            synthetic = synthesize(training)
            synthetic.to_csv(path, index=False)
            for half in ("train.csv", "holdout.csv"):  # An identifier is left out.
                text = pd.read_csv(halves / half, dtype=str, keep_default_na=False)
                text[synthetic.columns].to_csv(directory / half, index=False)
            rows.append(referee.score(directory, path) | reconstruction.score_file(directory, path))
    scores = pd.DataFrame(rows)
    scores[COPIES] = scores[COPIES].abs()
    print(halves.name, scores.to_dict("list"), file=sys.stderr, flush=True)
    return scores[["rows", *SCORES]].mean()


def print_scores(title, scores):
    """Print `scores`, which has a row for each table, and their mean over the large tables."""
    table = pd.DataFrame(scores).T
    table.loc[f"mean from {MIN_LARGE_ROWS:,} rows"] = table[table["rows"] >= MIN_LARGE_ROWS].mean()
    print_table(table.round(3).rename_axis(title))


def print_nist_scores(directory, draw_count):
    real, path = read_frame(get_table_path("national2019")), Path(directory, "nist.csv")
    scores = {}
    for protection in ("standard", "light"):
        for draw in range(draw_count):
            synthesize_frame(real, protection=protection).to_csv(path, index=False)
            scores[f"{protection}, draw {draw + 1}"] = load_referee_module("nist").score(path)
    print_table(pd.DataFrame(scores).T.rename_axis("NIST, national2019"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=REFEREE_TABLES)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--peer", action="store_true", help=f"score {PEER} too, in one draw")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory:
        get_halves = partial(split_table, directory=directory)
        scores = {
            name: compute_scores(get_halves(name), synthesize_frame, options.draws)
            for name in options.tables
        }
        print_scores("Synthwright", scores)
        print(f"Targets for that mean, at most: {TARGETS}\n")
        if "national2019" in options.tables:
            print_nist_scores(directory, options.draws)
        if options.peer:
            names = [n for n in options.tables if n not in PEERS or PEER in PEERS[n]["scores"]]
            print_scores(PEER, {name: compute_scores(get_halves(name), run_peer) for name in names})


if __name__ == "__main__":
    main()
