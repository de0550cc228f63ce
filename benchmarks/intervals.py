"""How often combined 95% intervals cover the true values, with real tables as populations.

    python benchmarks/intervals.py [--samples 4] [--saved DIRECTORY] [DESIGN ...]

Each sample is drawn with replacement and synthesized with no use cases. Exits 1 if a design covers
less than 93% on average, or clearly less on one population and sample size.
"""

import argparse
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

import numpy as np
import pandas as pd
from common import get_table_path, print_table, read_frame
from population_analyses import KINDS, estimate_terms

import synthwright

REQUIRED_COVERAGE = 93
SAMPLE_SIZES = (5000, 20_000)
KEPT_COLUMNS = {
    "cps1988": ["ethnicity", "smsa", "region"],
    "adult": ["age", "sex", "race"],
    "diamonds": ["cut", "color"],
}
# The column on which the selection probability of a weighted sample depends.
SIZE_COLUMNS = {"cps1988": "wage", "adult": "hours_per_week", "diamonds": "price"}
PROPER = {"implicates": 5, "posterior": True}
PARTIAL = {"implicates": 5, "keep": True}
FULL = {"method": "cart", "implicates": 20, "posterior": True, "combining_rule": "full"}
DESIGNS = {
    **{
        f"simple, m = {m}, level {level}": {"implicates": m, "protection": level}
        for m, level in product((1, 5), (0.0, 0.25, 0.6, 1.0))
    },
    **{
        f"{name}, level {level}": plan | {"protection": level}
        for name, plan in {
            "proper, m = 5": PROPER,
            "partial, m = 5": PARTIAL,
            "full, cart, m = 20": FULL,
            "simple, cart, m = 5": {"method": "cart", "implicates": 5},
        }.items()
        for level in (0.25, 1.0)
    },
    "simple, m = 5, level 1.0, uncalibrated, smoothed": {
        "implicates": 5, "protection": 1.0, "calibrate": False, "smoothing": 0.02,
    },
    "simple, cart, m = 5, weighted": {"method": "cart", "implicates": 5},
    "simple, parametric, m = 5": {"method": "parametric", "implicates": 5},
    "partial, forest, m = 2": PARTIAL | {"method": "forest", "implicates": 2},
}  # fmt: skip


def draw_weighted_sample(name, population, row_count, rng):
    sizes = 0.5 + population[SIZE_COLUMNS[name]].rank(pct=True) + rng.random(len(population))
    weighted = population.assign(weight=(100 / sizes).round(1))
    return weighted.iloc[rng.choice(len(sizes), row_count, p=sizes / sizes.sum())]


def simulate_sample(design, name, population, truth, row_count, number):
    """The variance inflation factor, and the percentage of estimands covered, by kind."""
    seed = crc32(repr((design, name, row_count, number)).encode())
    rng, plan = np.random.default_rng(seed), DESIGNS[design]
    study = {"synthesis": plan | ({"keep": KEPT_COLUMNS[name]} if "keep" in plan else {})}
    sample = population.iloc[rng.integers(len(population), size=row_count)]
    if "weighted" in design:
        sample = draw_weighted_sample(name, population, row_count, rng)
        study["columns"] = {"weight": {"role": "weight"}}
    sample = sample.reset_index(drop=True)

    def compute_statistics(frame):
        terms = estimate_terms(name, frame).reindex(truth.index)
        return terms.estimate, terms.variance

    combined = synthwright.combine(
        synthwright.synthesize(sample, study, seed=seed), compute_statistics
    )
    factor = combined.attrs["variance_inflation"]
    errors = (combined.estimate - truth.estimate).abs() / (combined.high - combined.estimate)
    real_estimates, real_variances = compute_statistics(sample)
    is_covered = (errors <= 1) * 100
    return {
        "design": design, "population": name, "rows": row_count, "factor": factor,
        "real": 100 * ((real_estimates - truth.estimate) ** 2 <= 1.96**2 * real_variances).mean(),
        "uninflated": 100 * (errors * factor**0.5 <= 1).mean(),
        "coverage": is_covered.mean(),
        **is_covered.groupby(truth.kind).mean(),
    }  # fmt: skip


def simulate_designs(designs, names, sample_count, directory):
    populations = {name: read_frame(get_table_path(name)) for name in names}
    truths = {name: estimate_terms(name, frame) for name, frame in populations.items()}
    for number, design, name, row_count in product(
        range(sample_count), designs, names, SAMPLE_SIZES
    ):
        path = directory / f"{design} {name} {row_count} {number}.pickle"
        if not path.exists():
            result = simulate_sample(
                design, name, populations[name], truths[name], row_count, number
            )
            pd.to_pickle(result, path)
        yield pd.read_pickle(path)


def summarize_designs(results):
    """Each design's means. The standard error is that between independent samples."""
    by_design = results.groupby("design", sort=False)
    by_cell = results.groupby(["design", "population", "rows"], sort=False).coverage
    summary = by_design[["real", "uninflated", "coverage"]].mean()
    summary["standard error"] = by_design.coverage.sem()
    summary["worst table and size"] = by_cell.mean().groupby("design").min()
    summary[list(KINDS)] = by_design[list(KINDS)].mean()
    summary["median factor"] = by_design.factor.median()
    upper_bounds = (by_cell.mean() + 2 * by_cell.sem()).groupby("design").min()
    is_short = (summary.coverage < REQUIRED_COVERAGE) | (
        upper_bounds.reindex(summary.index) < REQUIRED_COVERAGE
    )
    return summary.round(1), list(summary.index[is_short])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--samples", type=int, default=4, help="For each population and size.")
    parser.add_argument("--populations", nargs="+", default=["cps1988", "adult"])
    parser.add_argument("--saved", type=Path, help="A directory from which a stopped run resumes.")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        directory = Path(arguments.saved or scratch)
        results = pd.DataFrame(
            simulate_designs(arguments.designs, arguments.populations, arguments.samples, directory)
        )
    summary, short_designs = summarize_designs(results)
    print_table(summary)
    for design in short_designs:
        print(f"Offered, but not supported: {design}")
    sys.exit(len(short_designs) > 0)


if __name__ == "__main__":
    main()
