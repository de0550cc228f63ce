"""Time and peak memory of each feature from Python, on a table and on one ten times as long.

    python benchmarks/features.py [--rows 5000] [GROUP ...]

The table is a generated register of 24 columns. Each case runs once at each size, after a short
round that loads its libraries and kernels. Each group has a process of its own. Linux only.
"""

import os
import re
import sqlite3
import tempfile
import time
import warnings
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pandas as pd
from common import run_in_subprocess
from sklearn.linear_model import Ridge
from timing import (
    HOUSEHOLD_COLUMNS,
    Timing,
    assign_households,
    build_parser,
    generate_register,
    print_timings,
)

import synthwright
from synthwright.audit.procedure import RefitCounts, audit_study
from synthwright.core.seed import Seed
from synthwright.gold.build import build_gold_table
from synthwright.io.writing import write_table
from synthwright.pipeline.audit_evidence import create_recipe
from synthwright.release.dossier import write_dossier
from synthwright.release.package import write_release
from synthwright.scaffold.study_template import render_study_template
from synthwright.schemas.record import Attempt, Revision, RunRecord, RunState
from synthwright.schemas.study import Study

WARM_UP_ROWS = 1000
ROLES = {
    "person_id": {"role": "identifier"},
    "wages": {"role": "sensitive"},
    **{name: {"role": "key"} for name in ("age", "sex", "region")},
}
TABLE_METHODS = ("boosted", "cart", "forest", "marginal", "table", "copula", "pmm", "parametric")
# For each method, a column that it suits. `PREDICTORS` are kept, and predict it.
COLUMN_PLANS = {
    **{name: ("floor_area", {}) for name in ("distribution", "normal", "lognormal", "rank_normal")},
    "count": ("doctor_visits", {}),
    "two_part": ("wages", {}),
    "logistic": ("tenure", {}),
    "multinomial": ("marital_status", {}),
    "ordinal": ("household_size", {}),
    "nested": ("municipality", {"within": "region"}),
    "derived": ("doctor_visits", {"formula": "age // 6"}),
    "ridge": ("floor_area", {}),
}
PREDICTORS = ["age", "sex", "region", "urbanity", "education", "activity", "tax"]
DESIGNS = {
    "rules": {"rules": ["if age < 16 then wages == 0", "tax <= wages + pension"]},
    "strata": {"synthesis": {"strata": ["urbanity"]}},
    "partial, by column": {"synthesis": {"keep": ["age", "sex", "region"]}},
    "partial, by row": {"synthesis": {"replace": {"where": "wages > 50000"}}},
    "three implicates": {"synthesis": {"implicates": 3}},
    "posterior": {"synthesis": {"posterior": True}},
}
STRUCTURES = {
    "households": {"households": {"id": "household"}},
    "panel": {"panel": {"id": "household", "time": "member"}},
}
RELATED_TABLES = {
    "households": {"primary_key": "household", "privacy_unit": True},
    "people": {"foreign_keys": [{"columns": "household", "references": "households"}]},
}
FORMULAS = {
    "linear": {"analysis": "wages ~ age + sex + region"},
    "logistic": {"analysis": "tenure ~ age + sex + region", "family": "binomial"},
    "clustered": {"analysis": "wages ~ age + sex + region", "clusters": "municipality"},
    "mixed": {"analysis": "floor_area ~ age + sex + (1 | municipality)"},
    "Cox": {"analysis": "Surv(age, doctor_visits > 3) ~ sex + urbanity"},
}
AUDIT_COUNTS = RefitCounts(shadow=20, probes=20, splits=2)

synthesize = partial(synthwright.synthesize, seed=1, progress=False)


def list_file_cases(frame, directory):
    """Reading is all of Step 1: it also hashes, validates and detects privacy units."""
    table = build_gold_table(Study(), frame).table
    for suffix in ("csv", "csv.gz", "parquet", "xlsx", "dta", "sav", "xpt"):
        path = directory / f"table.{suffix}"
        yield f"write {suffix}", partial(write_table, table, path)
        yield f"read {suffix}", partial(build_gold_table, Study(), path)
    with closing(sqlite3.connect(directory / "people.db")) as connection:
        frame.to_sql("people", connection, index=False)
    os.environ["DATABASE"] = f"sqlite:///{directory}/people.db"
    query = {"url_variable": "DATABASE", "query": "SELECT * FROM people"}
    yield "read SQLite", partial(build_gold_table, Study(input={"database": query}))
    yield "read a data frame", partial(build_gold_table, Study(), frame)
    study = Study(input={"path": directory / "table.csv"})
    yield "draft a study", partial(render_study_template, study, directory / "study.yaml")
    yield "`pandas.read_csv`, for comparison", partial(pd.read_csv, directory / "table.csv")


def list_method_cases(frame, directory):
    for method in TABLE_METHODS:
        yield f"`{method}`", partial(synthesize, frame, {"columns": ROLES}, method=method)
    for method, (target, options) in COLUMN_PLANS.items():
        plan = {"keep": PREDICTORS, "columns": {target: {"method": method, **options}}}
        arguments = frame[[*PREDICTORS, target]], {"synthesis": plan}
        yield (
            f"`{method}`, one column",
            partial(synthesize, *arguments, estimators={"ridge": Ridge()}),
        )


def build_codebook(frame):
    """The domain of each column of `frame`. A real study must not take it from the rows."""

    def describe_domain(values):
        if values.dtype.kind == "M":
            return {"minimum": str(values.min().date()), "maximum": str(values.max().date())}
        if values.dtype.kind in "if":
            return {"minimum": 0, "maximum": 2 * int(values.max())}
        return {"levels": sorted(values.dropna().unique())}

    return {name: describe_domain(values) for name, values in frame.items()}


def list_design_cases(frame, directory):
    for name, settings in DESIGNS.items():
        yield name, partial(synthesize, frame, {"columns": ROLES, **settings})
    weighted = frame.assign(weight=50 + frame["floor_area"])
    study = {"survey": {"self_weighting": True}}
    yield "self-weighting", partial(synthesize, weighted, study, weight="weight")
    anonymous = frame.drop(columns="person_id")
    study = {"columns": build_codebook(anonymous)}
    yield "dummy file", partial(synthesize, None, study, rows=len(frame))
    study = study | {"differential_privacy": {"epsilon": 1, "delta": 1e-9}}
    yield "differential privacy", partial(synthesize, anonymous, study, workspace=directory)


def list_structure_cases(frame, directory):
    people = assign_households(frame.drop(columns="person_id"))
    for name, settings in STRUCTURES.items():
        yield name, partial(synthesize, people, settings)
    pupils = frame.sort_values("municipality").assign(school=frame.index // 25)
    yield "clusters", partial(synthesize, pupils, {"clusters": [{"id": "school"}]})
    tables = {
        "households": people.loc[people["member"] == 1, ["household", *HOUSEHOLD_COLUMNS]],
        "people": people.drop(columns=[*HOUSEHOLD_COLUMNS, "member"]),
    }
    yield "related tables", partial(synthesize, tables, {"tables": RELATED_TABLES})


def list_model_cases(frame, directory):
    fitted, path = [], directory / "model.synthwright"
    yield "`fit`", lambda: fitted.append(synthwright.fit(frame, seed=1, progress=False))
    sample = partial(fitted[0].sample, seed=1, progress=False)
    yield "`sample`", sample
    yield "`sample`, given a value", partial(sample, given={"sex": "female"})
    yield "`sample`, given rows", partial(sample, given=frame[["sex", "education"]])
    yield "`save`", partial(fitted[0].save, path)
    yield "`load`", partial(synthwright.load, path)


def build_record(evaluation):
    study, provenance = evaluation.study, evaluation.candidate.provenance
    revision = Revision(plan=study.synthesis)
    attempt = Attempt(
        number=1, revision=revision, provenance=provenance, verdict=evaluation.verdict
    )
    names = {"study_name": study.name, "study_sha256": study.hash_settings(), "run_id": "benchmark"}
    return RunRecord(
        **names, started=datetime.now(UTC), state=RunState.RELEASED, attempts=[attempt], chosen=1
    )


def list_evaluation_cases(frame, directory):
    is_holdout, study, results = frame.index % 5 == 0, Study(columns=ROLES), []
    training = frame[~is_holdout]
    implicates = synthesize(training, study, method="cart", implicates=2)
    evaluate = partial(
        synthwright.evaluate,
        training,
        implicates[0],
        holdout=frame[is_holdout],
        study=study,
        progress=False,
    )
    yield "`evaluate`, thresholds only", partial(evaluate, everything=False)
    yield "`evaluate`, every metric", lambda: results.append(evaluate())
    facts = study, build_record(results[0]), results[0].gold, results[0].candidate
    identifiers = build_gold_table(study, frame).collect_identifier_values()
    yield "dossier", partial(write_dossier, directory / "review", *facts)
    yield (
        "package, with its leak scan",
        partial(write_release, directory / "release", *facts, Seed(1), identifiers),
    )
    for name, options in FORMULAS.items():
        yield f"`combine`, {name}", partial(synthwright.combine, implicates, **options)
    study = Study(synthesis={"method": "cart"})
    table = build_gold_table(study, frame[PREDICTORS]).table
    yield (
        "audit: 42 refits of `cart` on 7 columns",
        partial(audit_study, table, create_recipe, study, Seed(1), counts=AUDIT_COUNTS),
    )


def list_width_cases(frame, directory):
    for method in ("boosted", "cart"):
        yield f"`{method}`", partial(synthesize, frame, method=method)


GROUPS = {
    "files": list_file_cases,
    "methods": list_method_cases,
    "designs": list_design_cases,
    "structures": list_structure_cases,
    "models": list_model_cases,
    "evaluation": list_evaluation_cases,
    "width": list_width_cases,
}


def generate_tables(group, row_count):
    """The two tables that `group` is timed on, by heading."""
    if group != "width":
        return {f"{size:,} rows": generate_register(size) for size in (row_count, 10 * row_count)}
    register = generate_register(10 * row_count).drop(columns="person_id")
    blocks = [register[n::10].reset_index(drop=True).add_suffix(f"_{n}") for n in range(10)]
    return {f"{table.shape[1]} columns": table for table in (blocks[0], pd.concat(blocks, axis=1))}


def time_call(function):
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    function()
    seconds = time.process_time() - cpu_start, time.perf_counter() - wall_start
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return Timing(*seconds, int(peak))


def time_group(group, row_count):
    def time_cases(frame):
        with tempfile.TemporaryDirectory() as directory:
            return {name: time_call(call) for name, call in GROUPS[group](frame, Path(directory))}

    warnings.simplefilter("ignore")
    time_cases(generate_register(WARM_UP_ROWS))
    return {name: time_cases(frame) for name, frame in generate_tables(group, row_count).items()}


if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("groups", nargs="*", choices=GROUPS)
    options = parser.parse_args()
    for group in options.groups or GROUPS:
        print_timings(group, run_in_subprocess(time_group, group, options.rows))
