"""Whether `sample(given=...)` matches real subgroups, and whether it recovers real people's values.

python benchmarks/conditional.py [TABLE ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import get_table_path, print_table, read_frame

import synthwright

TABLES = ("adult", "gss_wages")
SUBGROUP_COUNT, MIN_REAL_ROWS, SAMPLED_ROWS = 30, 30, 500
ATTACK_TRAINING_ROWS, ATTACKED_ROWS = 4000, 800
MAX_DISCRETE_FRACTION = 0.1  # Distinct values per row. A column with more is continuous.
CONTINUOUS_BANDWIDTH = 0.01  # The real subgroup of a continuous value is this near in quantile.


def draw_subgroups(real, rng):
    """Yield `given` and the real rows, for values of one or two columns, each as likely as any."""
    ranks = real.select_dtypes("number").rank(pct=True)
    while True:
        given, is_member = {}, pd.Series(True, real.index)
        for name in rng.choice(real.columns, rng.integers(1, 3), replace=False):
            row = rng.choice(real.loc[is_member, name].drop_duplicates().index)
            given[name] = value = real.at[row, name]
            if pd.isna(value):
                is_member &= real[name].isna()
            elif name in ranks and real[name].nunique() > MAX_DISCRETE_FRACTION * len(real):
                is_member &= (ranks[name] - ranks.at[row, name]).abs() < CONTINUOUS_BANDWIDTH
            else:
                is_member &= real[name] == value
        if is_member.sum() >= MIN_REAL_ROWS:
            yield real.loc[row, list(given)].to_dict(), real[is_member]


def compute_z_scores(real, subgroup, synthetic, given):
    """For each other number's mean and each other category's commonest level."""
    scores = {}
    for name in real.columns.difference(list(given)):
        is_number = pd.api.types.is_numeric_dtype(real[name])
        pair = [
            frame[name].dropna() if is_number else frame[name] == real[name].mode()[0]
            for frame in (subgroup, synthetic)
        ]
        if min(map(len, pair)) > 1 and (variance := max(values.var() for values in pair)):
            error = np.sqrt(variance * sum(1 / len(values) for values in pair))
            scores[name] = (pair[1].mean() - pair[0].mean()) / error
    return pd.Series(scores).abs()


def measure_subgroups(real):
    with tempfile.TemporaryDirectory() as directory:
        synthwright.fit(real, seed=1).save(Path(directory) / "model")
        synthesizer = synthwright.load(Path(directory) / "model")
    unconditional = synthesizer.sample(SAMPLED_ROWS, seed=1)
    scores, baselines, seconds = [], [], []
    subgroups = draw_subgroups(real, np.random.default_rng(0))
    for seed, (given, subgroup) in zip(range(SUBGROUP_COUNT), subgroups, strict=False):
        start = time.process_time()
        synthetic = synthesizer.sample(SAMPLED_ROWS, given=given, seed=seed)
        seconds.append(time.process_time() - start)
        scores.append(compute_z_scores(real, subgroup, synthetic, given))
        baselines.append(compute_z_scores(real, subgroup, unconditional, given))
    scores, baselines = pd.concat(scores), pd.concat(baselines)
    return {
        "means": len(scores),
        "within 2 SE": f"{(scores < 2).mean():.1%}",
        "within 3 SE": f"{(scores < 3).mean():.1%}",
        "largest": f"{scores.max():.1f} SE",
        "within 2 SE without given": f"{(baselines < 2).mean():.1%}",
        "median CPU s": f"{np.median(seconds):.1f}",
    }


def measure_recovery(real, method):
    """How often the drawn occupation is right, given all the other values of a real row."""
    shuffled = real.sample(frac=1, random_state=0)
    training, others = shuffled[:ATTACK_TRAINING_ROWS], shuffled[ATTACK_TRAINING_ROWS:]
    synthesizer = synthwright.fit(training, method=method, seed=1)
    synthetic = synthesizer.sample(10 * ATTACK_TRAINING_ROWS, seed=1)
    categories = real.select_dtypes("str").columns
    accuracies = {}
    for label, rows in (("training rows", training), ("other rows", others)):
        rows = rows[rows[categories].isin(synthetic[categories].to_dict("list")).all(axis=1)]
        rows = rows.dropna().head(ATTACKED_ROWS)
        completed = synthesizer.sample(given=rows.drop(columns="occupation"), seed=1)
        accuracies[label] = f"{(completed['occupation'] == rows['occupation']).mean():.1%}"
    return accuracies


if __name__ == "__main__":
    frames = {name: read_frame(get_table_path(name)) for name in sys.argv[1:] or TABLES}
    print_table(pd.DataFrame({name: measure_subgroups(real) for name, real in frames.items()}).T)
    if "adult" in frames:
        methods = ("boosted", "cart")
        print_table(pd.DataFrame({m: measure_recovery(frames["adult"], m) for m in methods}).T)
