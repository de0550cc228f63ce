"""Weights, households, panels and clusters: run each study, and inspect its release.

python benchmarks/structure.py [nhanes] [ce2015] [pslm] [randhie] [speed] [star_long] [chem97]
    [components] [histories]
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import get_table_path, measure_seconds, print_table, read_frame

import synthwright

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.clustered_rows import estimate_between_variance

STUDIES = Path(__file__).parents[1] / "docs/studies"
NHANES = """Age Poverty HomeRooms Weight Height BMI Pulse BPSysAve BPDiaAve TotChol DirectChol
    SleepHrsNight"""
CE = """FINCBTAX SALARYX TOTEXPCQ TOTXEST EHOUSNGC HEALTHCQ FOODCQ TOBACCCQ FOOTWRCQ AGE FAM_SIZE
    VEHQ"""
HOUSEHOLD_FILE = f"households.file.path={get_table_path('pslm_households')}"


def run_release(study, table, *overrides):
    settings = [f"--set={each}" for each in (f"input.path={get_table_path(table)}", *overrides)]
    with tempfile.TemporaryDirectory() as workspace:
        command = ["-m", "synthwright", "run", STUDIES / f"{study}.yaml", "--workspace", workspace]
        subprocess.run([sys.executable, *command, *settings], check=True, stdout=sys.stderr)
        (path,) = Path(workspace).glob("*/*/release/synthetic_1.csv")
        return read_frame(get_table_path(table)), read_frame(path)


def compute_standard_error(scores, design):
    """Of a total, from the spread between the sampling units of each stratum."""
    by_stratum = scores.groupby(design).sum().groupby(level=0)
    return np.sqrt((by_stratum.var() * by_stratum.size()).sum())


def measure_weighted(table, weight, variables, design=None):
    real, synthetic = run_release(table, table)
    design = [real[name] for name in design] if design else [real[weight] * 0, real.index]
    differences = {}
    for name in variables.split():
        totals = [(frame[weight] * frame[name]).sum() for frame in (real, synthetic)]
        bases = [frame[weight][frame[name].notna()].sum() for frame in (real, synthetic)]
        means = np.divide(totals, bases)
        linearised = real[weight] * (real[name] - means[0]) / bases[0]
        differences[name] = {
            "mean": (means[1] - means[0]) / compute_standard_error(linearised, design),
            "total": (totals[1] - totals[0])
            / compute_standard_error(real[weight] * real[name], design),
        }
    differences = pd.DataFrame(differences).abs()
    close_count = (differences < 2).sum().sum()
    return {
        "means and totals within two standard errors": f"{close_count} of {differences.size}",
        "largest gap, in standard errors": differences.max(axis=None),
        "synthetic weights that equal a real one": synthetic[weight].isin(real[weight]).mean(),
    }


def correlate_spouse_ages(frame):
    firsts = frame.drop_duplicates(["hhcode", "s1aq02"]).set_index(["hhcode", "s1aq02"])["age"]
    return firsts.unstack()[["Head", "Spouse"]].corr().iloc[0, 1]


def measure_pslm():
    real, synthetic = both = run_release("pslm", "pslm_persons", HOUSEHOLD_FILE)
    sizes = [frame.groupby("hhcode").size().value_counts(normalize=True) for frame in both]
    heads = (synthetic["s1aq02"] == "Head").groupby(synthetic["hhcode"]).sum()
    members = pd.MultiIndex.from_frame(synthetic[["hhcode", "idc"]])
    ids = synthetic["hhcode"].unique()
    figures = {
        "households with one head": (heads == 1).mean(),
        "total variation of sizes": sizes[0].sub(sizes[1], fill_value=0).abs().sum() / 2,
        "ages of head and first spouse, real": correlate_spouse_ages(real),
        "ages of head and first spouse, synthetic": correlate_spouse_ages(synthetic),
        "ids count from 1": np.array_equal(ids, np.arange(1, len(ids) + 1)),
        "neighbouring ids in one province, beyond chance": measure_province_ordering(synthetic),
    }
    for name, pointer in {"spouse": "s1aq08", "father": "s1aq09", "mother": "s1aq10"}.items():
        pointing = synthetic.loc[synthetic[pointer] < 98, ["hhcode", pointer]].astype(int)
        figures[f"{name}: pointers that resolve"] = (
            pd.MultiIndex.from_frame(pointing).isin(members).mean()
        )
        fractions = (f"{(frame[pointer] < 98).mean():.3f}" for frame in both)
        figures[f"{name} in the household, real and synthetic"] = " and ".join(fractions)
    return figures


def measure_province_ordering(frame):
    provinces = frame.drop_duplicates("hhcode")["Province"]
    return (provinces == provinces.shift()).mean() - (
        provinces.value_counts(normalize=True) ** 2
    ).sum()


def correlate_years(frame):
    """The correlations of log(1 + meddol) at each lag."""
    spending = np.log1p(frame.set_index(["zper", "year"])["meddol"]).unstack()
    lagged = (spending.shift(lag, axis=1).stack() for lag in range(1, 5))
    return " ".join(f"{spending.stack().corr(each):.3f}" for each in lagged)


def measure_randhie():
    real, synthetic = run_release("randhie", "randhie")
    fixed = synthetic.groupby("zper")[["female", "black", "site", "plan", "educdec"]]
    return {
        "log(1 + meddol) at lags 1 to 4, real": correlate_years(real),
        "log(1 + meddol) at lags 1 to 4, synthetic": correlate_years(synthetic),
        "people in whom a fixed column changes": (fixed.nunique(dropna=False) > 1)
        .any(axis=1)
        .sum(),
    }


def measure_speed():
    """Flat synthesis gets the same rows, with the household's columns joined on."""
    persons, homes = (
        read_frame(get_table_path("pslm_persons")),
        read_frame(get_table_path("pslm_households")),
    )
    flat = persons.merge(homes.drop(columns=["Province", "Region", "PSU"])).drop(
        columns=["hhcode", "PSU"]
    )
    study = synthwright.load_study(STUDIES / "pslm.yaml", [HOUSEHOLD_FILE])
    synthwright.synthesize(flat.head(2000))  # Loads the kernels.
    return {
        "households, s": measure_seconds(partial(synthwright.synthesize, persons, study), 1),
        "flat, s": measure_seconds(partial(synthwright.synthesize, flat), 1),
    }


def estimate_icc(values, clusters):
    return estimate_between_variance(values, clusters) / values.astype(float).var()


def compare_figures(measure, real, synthetic):
    expected, actual = measure(real), measure(synthetic)
    return {f"{k}, real and synthetic": f"{expected[k]:.3f} and {actual[k]:.3f}" for k in expected}


def describe_star(frame):
    frame, figures = frame.sort_values(["id", "yrs"]), {}
    for subject in ("math", "read"):
        scores = frame[subject] - frame.groupby("gr")[subject].transform("mean")
        gains = scores.groupby(frame["id"]).diff()
        figures[f"{subject}: school ICC within grade"] = estimate_icc(scores, frame["sch"])
        figures[f"{subject}: school variance of gains"] = estimate_between_variance(
            gains, frame["sch"]
        )
    for grade, rows in frame.groupby("gr"):
        by_type = rows.groupby(rows["cltype"] == "small")["math"]
        figures[f"grade {grade}: small-class effect"] = by_type.mean().diff().iloc[-1]
        figures[f"grade {grade}: its standard error"] = np.hypot(*by_type.sem())
    by_teacher = frame.groupby("tch")
    return figures | {
        "school ICC of eth = B": estimate_icc(frame["eth"] == "B", frame["sch"]),
        "teachers with two schools or grades": (by_teacher[["sch", "gr"]].nunique() > 1).sum(
            axis=None
        ),
        "standard deviation of class sizes": by_teacher.size().std(),
    }


def describe_chem97(frame):
    variables = {"score": frame["score"], "gender": frame["gender"] == "F"}
    return {
        f"{name}: {level} ICC": estimate_icc(values, frame[level])
        for name, values in variables.items()
        for level in ("lea", "school")
    }


def measure_components():
    """Mean ratios of synthetic to real variance between clusters, in five generated files each."""
    figures = {}
    for cluster_count, size in ((60, 50), (600, 5)):
        clusters, ratios = np.repeat(np.arange(cluster_count), size), []
        for seed in range(5):
            rng = np.random.default_rng(seed)
            effects = rng.normal(size=(len(clusters), 2))[clusters]
            real = pd.DataFrame(
                {
                    "school": clusters,
                    "score": rng.normal(0.5 * effects[:, 0]).round(2),
                    "passed": np.where(rng.logistic(effects[:, 1]) > 0, "yes", "no"),
                }
            )
            synthetic = synthwright.synthesize(real, {"clusters": [{"id": "school"}]}, seed=seed)[0]
            expected, actual = (
                [
                    estimate_between_variance(x, f["school"])
                    for x in (f["score"], f["passed"] == "yes")
                ]
                for f in (real, synthetic)
            )
            ratios.append(np.divide(actual, expected))
        for name, values in zip(("number", "category"), np.transpose(ratios), strict=True):
            summary = f"{values.mean():.2f} ({values.min():.2f} to {values.max():.2f})"
            figures[f"{cluster_count} clusters of {size}: {name}"] = summary
    return figures


def measure_histories():
    """400 people with a lasting level of pay and autoregressive shocks."""
    figures, rng = {}, np.random.default_rng(0)
    for label, length in (("warm-up", 3), ("12 records", 12), ("120 records", 120)):
        shocks = rng.normal(size=(length, 400))
        for year in range(1, length):
            shocks[year] = 0.5 * shocks[year - 1] + 0.87 * shocks[year]
        wages = np.exp(3 + 0.33 * rng.normal(size=400) + 0.38 * shocks).round(2)
        years, people = np.indices(wages.shape).reshape(2, -1)
        real = pd.DataFrame({"person": people, "year": years, "wage": wages.ravel()})
        start = time.process_time()
        synthetic = synthwright.synthesize(
            real, {"panel": {"id": "person", "time": "year"}}, seed=0
        )
        if length > 9:
            figures[f"{label}: CPU s"] = time.process_time() - start
            figures[f"{label}: log wages nine apart, real and synthetic"] = " and ".join(
                f"{np.log(f['wage']).corr(np.log(f.groupby('person')['wage'].shift(9))):.3f}"
                for f in (real, synthetic[0])
            )
    return figures


CASES = {
    "nhanes": partial(measure_weighted, "nhanes", "WTINT2YR", NHANES, ["SDMVSTRA", "SDMVPSU"]),
    "ce2015": partial(measure_weighted, "ce2015", "FINLWT21", CE),
    "pslm": measure_pslm,
    "randhie": measure_randhie,
    "speed": measure_speed,
    "star_long": lambda: compare_figures(describe_star, *run_release("star_long", "star_long")),
    "chem97": lambda: compare_figures(describe_chem97, *run_release("chem97", "chem97")),
    "components": measure_components,
    "histories": measure_histories,
}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        figures = {k: f"{v:.3f}" if isinstance(v, float) else v for k, v in CASES[case]().items()}
        print_table(pd.Series(figures, name="figure").rename_axis(case).to_frame())
