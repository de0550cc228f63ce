"""The loop's remedies against redrawing the same plan, on studies built to fail at first.

python benchmarks/loop.py REPEATS
"""

import sys

import pandas as pd
from common import get_table_path, print_table, read_frame

from synthwright.api.synthesize import to_study
from synthwright.core.seed import Seed
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.gold.build import build_table_and_report
from synthwright.gold.holdout import split_holdout
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.schemas.record import Attempt, Revision
from synthwright.synthesis.base import SynthesisOptions
from synthwright.tuning.plan_search import propose_revision, select_best_attempt

ROWS = 15_000
EARNINGS = {
    "name": "earnings",
    "regressions": [{"response": "log(realrinc)", "predictors": ["age", "gender", "educcat"]}],
}
HOURS = {
    "name": "hours",
    "statistics": [
        {"statistic": "mean", "of": "hours_per_week", "by": ["income"], "tolerance": 0.03}
    ],
}
PLAIN = {"calibrate": False, "order": "file"}  # Calibration would hide the fault.
BLIND = {"predictors": []}

# The table, the first plan, and the rest of the study.
STUDIES = {
    "leaves too small": ("adult", {"method": "cart", "min_leaf": 2}, {}),
    "leaves too large": ("adult", {"method": "cart", "min_leaf": 2500}, {}),
    "independent columns": ("gss_wages", {"method": "marginal"}, {}),
    "a copula for curved relations": ("diamonds", {"method": "copula"}, {}),
    "a normal model of a spike": ("adult", {"columns": {"capital_gain": {"method": "normal"}}}, {}),
    "a column without predictors": ("adult", {**PLAIN, "columns": {"relationship": BLIND}}, {}),
    "too much smoothing": ("diamonds", {"smoothing": 0.4}, {}),
    "too much noise": ("adult", {**PLAIN, "noise": 0.4}, {}),
    "many implicates": ("gss_wages", {"method": "cart", "implicates": 8}, {}),
    "a regression's predictor drawn blind": (
        "gss_wages", {**PLAIN, "columns": {"gender": {"method": "marginal"}}},
        {"use_cases": [EARNINGS]},
    ),
    "a group mean under noise": (
        "adult", {**PLAIN, "columns": {"hours_per_week": {"noise": 0.8}}}, {"use_cases": [HOURS]},
    ),
    "tight tables, no calibration": (
        "national2019", {"calibrate": False}, {"thresholds": {"checks": {"two_way": 0.015}}},
    ),
    "utility and risk in conflict": (
        "adult", {"method": "cart"},
        {"thresholds": {"checks": {"two_way": 0.015}}, "loop": {"remedies": ["leaf_size"]}},
    ),
}  # fmt: skip


def run_attempt(gold, study, revision, seed, number, candidates=None):
    options = SynthesisOptions(study, revision.plan)
    candidate = synthesize_candidate(
        gold.training, options, seed.derive_child(number), gold.combined
    )
    if candidates is not None:
        candidates[number] = candidate
    verdict = run_evaluation(gold, candidate, study, seed.derive_child("judge", number))
    return Attempt.model_construct(
        number=number, revision=revision, provenance=candidate.provenance, verdict=verdict
    )


def search_plans(gold, study, first, seed, next_revision, candidates=None):
    attempts = [first]
    while not select_best_attempt(attempts) and len(attempts) < study.loop.attempts:
        if (revision := next_revision(attempts)) is None:
            break
        attempts.append(run_attempt(gold, study, revision, seed, len(attempts) + 1, candidates))
    return attempts


def compare_strategies(repeats, name, plan, rest):
    study, frame = to_study({"synthesis": plan, **rest}), read_frame(get_table_path(name))
    table, _ = build_table_and_report(study, frame.sample(ROWS, random_state=0))
    row = {"failed at first": 0, "loop": 0, "redraws": 0}
    for repeat in range(repeats):
        seed = Seed(repeat)
        gold = split_holdout(table, study, seed)
        first = run_attempt(gold, study, Revision(plan=study.synthesis), seed, 1)
        if first.verdict.passed:
            continue
        columns = table.columns
        looped = search_plans(
            gold, study, first, seed, lambda a, c=columns: propose_revision(study, a, c)
        )
        redrawn = search_plans(gold, study, first, seed, lambda attempts: attempts[0].revision)
        row["failed at first"] += 1
        row["loop"] += looped[-1].verdict.passed
        row["redraws"] += redrawn[-1].verdict.passed
        row["changes in the last run"] = "; ".join(c for a in looped for c in a.revision.changes)
    return row


if __name__ == "__main__":
    rows = {name: compare_strategies(int(sys.argv[1]), *study) for name, study in STUDIES.items()}
    table = pd.DataFrame.from_dict(rows, "index")
    table.loc["all"] = table.sum(numeric_only=True)
    print_table(table.convert_dtypes().astype(object).fillna("").rename_axis("study"))
