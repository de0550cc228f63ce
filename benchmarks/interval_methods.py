"""How often the 95% intervals of each pair of rule and method cover a population's true values.

    python benchmarks/interval_methods.py [--samples 500] [SCENARIO ...]

The methods' models are correct here, and no variance inflation is applied.
Exits 1 if the product offers a pair whose means or slopes are covered less than 93% of the time.
A figure from 500 samples is off by about a point, so a near miss gets twice as many further
samples, and is judged on them all.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import print_table
from interval_scenarios import (
    ROWS,
    SCENARIOS,
    build_plans,
    compute_estimates,
    compute_true_values,
    generate_population,
    to_table,
    to_values,
)

from synthwright.core.candidate import CombiningRule
from synthwright.core.seed import Seed
from synthwright.inference.combining_rules import combine_estimates
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions
from synthwright.synthesis.sequential.combining_rule_selection import list_valid_combining_rules
from synthwright.synthesis.sequential.planning import describe_plan

REQUIRED = 0.93 - 1e-9
NEAR_MISS = 0.90


def simulate_sample(name, designs, truth, number):
    """For each trial, whether each estimand is covered, and its width over the confidential one."""
    scenario, study = SCENARIOS[name], Study()
    values = generate_population(ROWS, np.random.default_rng([1, number]))
    table = to_table(values, scenario.columns)
    confidential_width = 2 * 1.96 * np.sqrt(compute_estimates(values, scenario)[1])
    results = []
    for plan, trials in designs:
        candidate = synthesize_candidate(
            table, SynthesisOptions(study, plan.model_copy(update={"rows": ROWS})), Seed(number)
        )
        estimates = np.array(
            [compute_estimates(to_values(each), scenario) for each in candidate.implicates]
        )
        for rule, m in trials:
            interval = combine_estimates(
                estimates[:m, 0],
                estimates[:m, 1],
                CombiningRule(rule),
                row_count=ROWS,
                training_row_count=ROWS,
            )
            covered = (interval.low <= truth) & (truth <= interval.high)
            results.append([covered, (interval.high - interval.low) / confidential_width])
    return results


def simulate_samples(name, designs, numbers, path, pool):
    if not path.exists():
        function = partial(simulate_sample, name, designs, compute_true_values(name))
        np.save(path, list(pool.map(function, numbers, chunksize=10)))
    return np.load(path)


def examine_scenario(name, samples, directory, pool):
    designs = list(build_plans(name))
    results = simulate_samples(
        name, designs, range(samples), directory / f"{name} {samples}.npy", pool
    )
    ends = np.cumsum([len(trials) for _, trials in designs])
    for number, design_results in enumerate(np.split(results, ends[:-1], axis=1)):
        rows = list(summarize_trials(name, *designs[number], design_results))
        if any(NEAR_MISS <= row[kind] < REQUIRED for row in rows for kind in ("means", "slopes")):
            path = directory / f"{name} {samples} further {number}.npy"
            further = simulate_samples(
                name, [designs[number]], range(samples, 3 * samples), path, pool
            )
            both = np.concatenate([design_results, further])
            rows = [row | {"mark": "†"} for row in summarize_trials(name, *designs[number], both)]
        yield from rows


def summarize_trials(name, plan, trials, results):
    scenario = SCENARIOS[name]
    table = to_table(generate_population(ROWS, np.random.default_rng(2)), scenario.columns)
    for trial_index, (rule, m) in enumerate(trials):
        plan = plan.model_copy(update={"implicates": m})
        coverage = results[:, trial_index, 0].mean(axis=0)
        means, slopes = average_by_estimand(coverage, scenario)
        yield {
            "method": name,
            "trial": f"{rule} {m}{', kept' if plan.keep else ''}",
            "means": means,
            "slopes": slopes,
            "lowest": coverage.min(),
            "width": np.median(results[:, trial_index, 1]),
            "offered": rule
            in list_valid_combining_rules(plan, describe_plan(table, Study(), plan)),
            "mark": "",
        }


def compute_confidential_coverage(name, samples):
    """The same samples' own intervals, which show how much of a shortfall is chance."""
    scenario = SCENARIOS[name]
    drawn = (
        generate_population(ROWS, np.random.default_rng([1, number])) for number in range(samples)
    )
    estimates = np.array([compute_estimates(values, scenario) for values in drawn])
    covered = np.abs(estimates[:, 0] - compute_true_values(name)) <= 1.96 * np.sqrt(estimates[:, 1])
    return format_percentages(*average_by_estimand(covered.mean(axis=0), scenario))


def average_by_estimand(coverage, scenario):
    means, slopes = np.split(coverage, [len(scenario.outcomes)])
    return means.mean(), slopes.mean() if len(slopes) else np.nan


def format_percentages(*fractions):
    return " / ".join(f"{100 * fraction:.1f}" for fraction in fractions if not np.isnan(fraction))


def format_cell(row):
    text = f"{format_percentages(row.means, row.slopes)} ({row.width:.2f}){row.mark}"
    return text if row.offered else f"~~{text}~~"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--workers", type=int, default=None)
    parser.add_argument("--saved", type=Path, help="A directory from which a stopped run resumes.")
    arguments = parser.parse_args()
    rows = []
    with ProcessPoolExecutor(arguments.workers) as pool, TemporaryDirectory() as scratch:
        for name in arguments.scenarios:
            rows += examine_scenario(
                name, arguments.samples, Path(arguments.saved or scratch), pool
            )
    results = pd.DataFrame(rows)
    results["cell"] = [format_cell(row) for row in results.itertuples()]
    print("Coverage of means / of slopes, in percent (median width over the confidential one).")
    table = results.pivot_table("cell", "method", "trial", "first", sort=False).fillna("")
    table.insert(
        0, "real", [compute_confidential_coverage(name, arguments.samples) for name in table.index]
    )
    print_table(table)
    offered = results[results.offered]
    print(f"Lowest for any one estimand on offer: {100 * offered.lowest.min():.1f}")
    short = offered[offered[["means", "slopes"]].min(axis=1) < REQUIRED]
    for row in short.itertuples():
        print(f"Offered, but not supported: {row.method}, {row.trial}")
    sys.exit(len(short) > 0)


if __name__ == "__main__":
    main()
