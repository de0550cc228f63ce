"""Accuracy and speed of differentially private synthesis, through the Python API.

    python benchmarks/private_synthesis.py [marginals] [nist] [amounts] [use-cases] [scale]

Noise comes from OpenDP and has no seed, so each figure is a mean over repeats.
"""

import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import get_table_path, load_referee_module, print_table, read_frame

import synthwright
from synthwright.gold.private.resolution import resolve_private_study
from synthwright.pipeline.private_synthesis import MeasurementPlan
from synthwright.schemas.study import Study
from synthwright.synthesis.private.forecast import forecast_errors

REPEATS, NIST_REPEATS, AMOUNT_REPEATS = 5, 2, 3
AIM_ERRORS = {("adult", 1): 0.0616, ("adult", 10): 0.0457, ("national2019", 1): 0.1529}
NIST_BOUNDS = {
    "AGEP": (0, 99), "PINCP": (-9000, 1_341_000), "POVPIP": (0, 501), "NOC": (0, 19),
    "NPF": (2, 20), "EDU": (1, 12), "PINCP_DECILE": (0, 9),
}  # fmt: skip
AMOUNTS = {
    "adult": ["capital_gain", "capital_loss"],
    "gss_wages": ["realrinc"],
    "sd2011": ["income"],
    "ce2015": ["FINCBTAX", "TOTEXPCQ", "LIQUIDX", "STOCKX"],
}


def synthesize_frame(frame, study):
    """One synthetic frame, and the CPU seconds that it took."""
    start = time.process_time()
    (synthetic,) = synthwright.synthesize(frame, study, progress=False)
    return synthetic, time.process_time() - start


def create_study(columns, epsilon=1, delta=1e-9, **settings):
    privacy = {"epsilon": epsilon, "delta": delta}
    return {"columns": columns, "differential_privacy": privacy, **settings}


def declare_levels(values):
    """Stands in for a codebook."""
    levels = sorted(values.dropna().unique())
    return {"levels": [each if isinstance(each, str) else f"{each:g}" for each in levels]}


def score_marginals(directory):
    referee, rows = load_referee_module("marginals"), {}
    for (name, epsilon), aim_error in AIM_ERRORS.items():
        referee.write_study(get_table_path(name), directory, epsilon)
        real = pd.read_csv(directory / "binned.csv")
        columns = json.loads((directory / "study.yaml").read_text())["columns"]
        runs = [synthesize_frame(real, create_study(columns, epsilon)) for _ in range(REPEATS)]
        scores = pd.DataFrame([referee.score_marginals(real, frame) for frame, _ in runs])
        rows[f"{name}, {epsilon}"] = {
            "2-way": scores.error_2way.mean(),
            "3-way": scores.error_3way.mean(),
            "worst 3-way": scores.error_3way.max(),
            "of AIM's": scores.error_3way.mean() / aim_error,
            "median CPU seconds": np.median([seconds for _, seconds in runs]).round(1),
        }
    print_table(pd.DataFrame(rows).T.round(4).rename_axis("table, epsilon"))


def score_nist(directory):
    nist, rows = load_referee_module("nist"), {}
    real = read_frame(get_table_path("national2019")).drop(columns=nist.LEFT_OUT)
    columns = {name: declare_levels(values) for name, values in real.items()} | {
        name: {"type": "number", "minimum": low, "maximum": high, "decimals": 0}
        for name, (low, high) in NIST_BOUNDS.items()
    }
    pairs = itertools.combinations(real.columns.drop("PUMA"), 2)
    use_case = {"name": "areas", "tables": [{"columns": ["PUMA", *pair]} for pair in pairs]}
    for epsilon, delta in itertools.product((1, 10), (1e-5, 1e-9)):
        scores = []
        for _ in range(NIST_REPEATS):
            study = create_study(columns, epsilon, delta, use_cases=[use_case])
            synthesize_frame(real, study)[0].to_csv(directory / "nist.csv", index=False)
            scores.append(nist.score(directory / "nist.csv")["k_marginal"])
        rows[f"{epsilon}, {delta:g}"] = {"mean": np.mean(scores).round(1), "lowest": min(scores)}
    print_table(pd.DataFrame(rows).T.rename_axis("epsilon, delta"))


def score_amounts(directory):
    """Each amount is declared to lie within a billion of zero, beside ten other columns."""
    rows = {}
    for name, amounts in AMOUNTS.items():
        table = read_frame(get_table_path(name))
        others = [each for each in table if each not in amounts and table[each].nunique() <= 20]
        columns = {each: declare_levels(table[each]) for each in others[:10]}
        columns |= {each: {"type": "number", "minimum": -1e9, "maximum": 1e9} for each in amounts}
        real = table[list(columns)]
        frames = [synthesize_frame(real, create_study(columns))[0] for _ in range(AMOUNT_REPEATS)]
        for amount in amounts:
            expected, *actual = (
                np.array([(values == 0).mean(), values.mean(), values.quantile(0.99)])
                for values in (frame[amount].dropna() for frame in (real, *frames))
            )
            errors = np.abs(np.array(actual) - expected).mean(axis=0) / [1, *expected[1:]]
            rows[f"{name}, {amount} ({real[amount].count():,} values)"] = errors.round(3)
    labels = ["share of zeros", "mean, relative", "99th percentile, relative"]
    print_table(pd.DataFrame(rows, labels).T.rename_axis("error at epsilon 1"))


def estimate_wages(frame):
    """The use case's estimates, and the units of their forecasts."""
    frame = frame[frame.realrinc > 0].astype({"gender": "str", "educcat": "str"})
    groups, complete = frame.groupby(["educcat", "gender"]).realrinc, frame.dropna()
    design = np.c_[np.ones(len(complete)), complete[["age", "prestg10"]], complete.gender == "Male"]
    design, response = design.astype(float), np.log(complete.realrinc.to_numpy(float))
    coefficients = np.linalg.lstsq(design, response)[0]
    variances = np.diag(np.linalg.inv(design.T @ design)) * (response - design @ coefficients).var()
    table = frame.groupby(["educcat", "wrkstat"], observed=True).size() / len(frame)
    return (groups.mean(), table, coefficients), (groups.std(), np.sqrt(variances))


def score_use_cases(directory):
    table = read_frame(get_table_path("gss_wages"))
    categories = ["gender", "educcat", "wrkstat", "maritalcat", "occrecode"]
    columns = {name: declare_levels(table[name]) for name in categories}
    columns |= {name: {"type": "number"} for name in ("year", "age", "prestg10", "realrinc")}
    real = table[list(columns)]
    use_case = {
        "name": "wages",
        "where": "realrinc > 0",
        "statistics": [{"statistic": "mean", "of": "realrinc", "by": ["educcat", "gender"]}],
        "tables": [{"columns": ["educcat", "wrkstat"]}],
        "regressions": [{"response": "log(realrinc)", "predictors": ["age", "prestg10", "gender"]}],
    }
    (means, shares, coefficients), (deviations, standard_errors) = estimate_wages(real)
    rows = {}
    for label, use_cases in (("undeclared", []), ("declared", [use_case])):
        study, errors = create_study(columns, use_cases=use_cases), []
        for _ in range(REPEATS):
            actual, _ = estimate_wages(synthesize_frame(real, study)[0])
            mean_error = ((actual[0] - means) / deviations).abs().mean()
            table_error = actual[1].sub(shares, fill_value=0).abs().sum() / 2
            regression_error = np.abs((actual[2] - coefficients) / standard_errors).mean()
            errors.append([mean_error, table_error, regression_error])
        rows[label] = np.mean(errors, axis=0)
    plan = MeasurementPlan.from_study(resolve_private_study(Study.model_validate(study)))
    arguments = (plan.study.resolved, plan.study.domain, plan.workload, plan.model_budget)
    forecasts = forecast_errors(*arguments, int((real.realrinc > 0).sum()))
    rows["forecast"] = [forecast.error for forecast in forecasts]
    labels = [f"{forecast.analysis} ({forecast.unit})" for forecast in forecasts]
    print_table(pd.DataFrame(rows, labels).round(3).rename_axis("error at epsilon 1"))


def measure_scale(directory):
    """100 columns of 8 levels, each of which repeats its predecessor in half of the rows."""
    rng, rows = np.random.default_rng(0), {}
    for row_count in (250_000, 1_000_000):
        codes = rng.integers(0, 8, (100, row_count), np.int8)
        for previous, current in itertools.pairwise(codes):
            np.copyto(current, previous, where=rng.random(row_count) < 0.5)
        levels = list("abcdefgh")
        real = pd.DataFrame(
            {f"x{i}": pd.Categorical.from_codes(c, levels) for i, c in enumerate(codes)}
        )
        study = create_study({name: {"levels": levels} for name in real})
        frame, seconds = synthesize_frame(real, study)
        agreement = np.mean([(frame[a] == frame[b]).mean() for a, b in itertools.pairwise(real)])
        rows[f"{row_count:,}"] = {"CPU seconds": round(seconds), "agreement": agreement.round(4)}
    print_table(pd.DataFrame(rows).T.rename_axis("rows (true agreement 0.5625)"))


if __name__ == "__main__":
    sections = {
        "marginals": score_marginals,
        "nist": score_nist,
        "amounts": score_amounts,
        "use-cases": score_use_cases,
        "scale": measure_scale,
    }
    with tempfile.TemporaryDirectory() as temporary:
        for section in sys.argv[1:] or sections:
            sections[section](Path(temporary))
