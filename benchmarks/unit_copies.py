"""The error rates of `copied_histories`, called alone on many splits.

    python benchmarks/unit_copies.py [--splits 20] [--own-splits 2] [DATASET ...]

The files are fresh real samples, the same with training units added, and Synthwright's own output.
`sparse` takes tables of 8 to 150 rows from four public tables, as a child table that few have.
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
from common import get_table_path, print_table, read_frame
from structure_gate import DATASETS, MAX_CLUSTERS, load_tables, perturb_numbers

from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.gold import GoldStandard
from synthwright.core.seed import Seed
from synthwright.core.table import concat_rows
from synthwright.evaluation.context import MetricContext, ReferenceData, Scope
from synthwright.evaluation.group_metrics import count_copied_unit_histories
from synthwright.gold.build import build_gold_table
from synthwright.pipeline.synthesis import draw_implicates
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions

GROUP_CASES = {"fresh": (0, False), "1 exact": (1, False), "20 noisy": (20, True)}
SPARSE_SOURCES = {
    "cps1988": None,
    "diamonds": None,
    "chem97": ["score", "gender", "age", "gcsescore"],
    "adult": ["age", "education", "marital_status", "occupation", "sex", "hours_per_week"],
}
SPARSE_SIZES = (8, 20, 60, 150)
OWN_DRAW_COUNT = 5


def split_units(table, unit_count, rng):
    """Training rows, a holdout of a fifth, and as many fresh units as both have."""
    real_ids, fresh_ids = np.array_split(rng.permutation(np.unique(table.units))[:unit_count], 2)
    parts = (*np.split(real_ids, [len(real_ids) - len(real_ids) // 5]), fresh_ids)
    return [table.take(np.isin(table.units, ids)) for ids in parts]


def plant_copies(fresh, training, count, is_noisy, rng):
    """`fresh`, with copies of `count` units of `training` in place of as many of its own."""
    copies = training.take(
        np.isin(training.units, rng.permutation(np.unique(training.units))[:count])
    )
    if is_noisy:
        population = concat_rows([training, fresh]).frame
        frame = perturb_numbers(copies.frame, population, rng, min(20, len(population) // 2))
        copies = replace(copies, frame=frame)
    return concat_rows([fresh.take(~np.isin(fresh.units, np.unique(fresh.units)[:count])), copies])


def build_reference(training, holdout, study, number):
    gold = GoldStandard(training, holdout, training.take(np.arange(0)))
    names = [name for name in training.names if name not in study.unit_columns]
    return ReferenceData(gold, names, study, Seed(number), sealed=False)


def is_stopped(reference, synthetic):
    candidate = Candidate((synthetic,), Provenance({}, None, len(synthetic)))
    return count_copied_unit_histories(MetricContext(reference, candidate), Scope())[0].value > 0


def measure_splits(table, study, test_study, unit_count, cases, arguments):
    """For each of `cases` and for Synthwright's output, whether each file was stopped."""
    outcomes = defaultdict(list)
    for number in range(arguments.splits):
        rng = np.random.default_rng(number)
        training, holdout, fresh = split_units(table, unit_count, rng)
        reference = build_reference(training, holdout, test_study, number)
        for label, (count, is_noisy) in cases.items():
            synthetic = plant_copies(fresh, training, count, is_noisy, rng)
            outcomes[label].append(is_stopped(reference, synthetic))
        if number < arguments.own_splits:
            plan = study.synthesis.model_copy(update={"implicates": OWN_DRAW_COUNT})
            candidate = draw_implicates(
                training, SynthesisOptions(study, plan), Seed(number), training
            )
            for each in candidate.implicates:
                units = np.arange(len(each)) if each.units is None else each.units
                outcomes["own output"].append(is_stopped(reference, replace(each, units=units)))
    return outcomes


def measure_groups(name, arguments):
    study = Study.model_validate(DATASETS[name][0])
    table = build_gold_table(study, load_tables(name)[name], allows_content_loss=True).table
    return {name: measure_splits(table, study, study, MAX_CLUSTERS, GROUP_CASES, arguments)}


def measure_sparse_tables(arguments):
    study, results = Study(), defaultdict(lambda: defaultdict(list))
    related_study = Study.model_validate({"tables": {"rows": {}}})
    for name, columns in SPARSE_SOURCES.items():
        frame = read_frame(get_table_path(name)).sample(5000, random_state=0)
        table = build_gold_table(study, frame[columns or frame.columns]).table
        table = replace(table, units=np.arange(len(table)))
        for size in SPARSE_SIZES:
            cases = {
                "fresh": (0, False),
                "all exact": (size, False),
                "all noisy": (size, True),
                "a quarter noisy": (size // 4, True),
            }
            outcomes = measure_splits(table, study, related_study, size * 5 // 2, cases, arguments)
            for label, values in outcomes.items():
                results[f"sparse, {size} rows"][label] += values
                results[f"sparse, {name}"][label] += values
    return dict(sorted(results.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=["sparse", "pslm_persons", "randhie"])
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--own-splits", type=int, default=2)
    arguments = parser.parse_args()
    for name in arguments.datasets:
        results = (
            measure_sparse_tables(arguments)
            if name == "sparse"
            else measure_groups(name, arguments)
        )
        rows = {
            row: {label: f"{sum(values)} of {len(values)}" for label, values in outcomes.items()}
            for row, outcomes in results.items()
        }
        print_table(pd.DataFrame(rows).T.rename_axis("files stopped"))


if __name__ == "__main__":
    main()
