"""The fidelity, gate outcome and speed of related tables, on five datasets.

python benchmarks/related_tables.py [fidelity|speed|scaling] [DATASET...]

Set SYNTHWRIGHT_THREADS=1 and OMP_NUM_THREADS=1. Times are process CPU seconds.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import get_table_path, read_frame
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold, cross_val_score

import synthwright
from synthwright.core.seed import Seed
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.gold.related import build_gold_dataset
from synthwright.gold.related_holdout import split_data
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.linked_tables import generate_clinic, generate_courses, refer_to

MAX_SHARE_LEVELS = 10
MARK_EDGES = [-1, 40, 55, 70, 85, 100]


def read_table(name):
    return read_frame(get_table_path(name))


def load_oulad():
    course = ["code_module", "code_presentation"]
    enrolment = [*course, "id_student"]
    through_assessment = [*(f"assessments.{name}" for name in course), "id_student"]
    tables = {
        "courses": {"public": True, "primary_key": course},
        "assessments": {
            "public": True,
            "primary_key": "id_assessment",
            "foreign_keys": [refer_to("courses", course)],
        },
        "enrolments": {
            "primary_key": enrolment,
            "foreign_keys": [refer_to("students", "id_student"), refer_to("courses", course)],
        },
        "registrations": {
            "primary_key": enrolment,
            "foreign_keys": [refer_to("enrolments", enrolment)],
        },
        "marks": {
            "primary_key": ["id_assessment", "id_student"],
            "foreign_keys": [
                refer_to("assessments", "id_assessment"),
                refer_to("enrolments", through_assessment),
            ],
        },
    }
    frames = {name: read_table(f"oulad_{name}") for name in tables}
    return frames, tables | {"students": {"implicit": True, "primary_key": "id_student"}}


def load_pslm():
    """Households and persons, without the sampling unit and the members' pointers."""
    pointers = ["s1aq08", "s1aq09", "s1aq10"]
    frames = {
        "households": read_table("pslm_households").drop(columns="PSU"),
        "persons": read_table("pslm_persons").drop(columns=["PSU", *pointers]),
    }
    tables = {
        "households": {"primary_key": "hhcode"},
        "persons": {
            "primary_key": ["hhcode", "idc"],
            "foreign_keys": [refer_to("households", "hhcode")],
        },
    }
    return frames, tables


def load_flights():
    """The first quarter's flights, each aircraft as a unit, and the routes as a public table."""
    rows = read_table("flights").query("month <= 3").dropna(subset="tailnum")
    rows["date"] = pd.to_datetime(rows[["year", "month", "day"]])
    columns = ["tailnum", "origin", "dest", "date", "hour", "dep_delay", "arr_delay", "air_time"]
    frames = {
        "routes": rows.groupby(["origin", "dest"], as_index=False)["distance"].max(),
        "planes": rows.groupby("tailnum", as_index=False)["carrier"].first(),
        "flights": rows[columns],
    }
    tables = {
        "routes": {"public": True, "primary_key": ["origin", "dest"]},
        "planes": {"primary_key": "tailnum"},
        "flights": {
            "time": "date",
            "foreign_keys": [refer_to("planes", "tailnum"), refer_to("routes", ["origin", "dest"])],
        },
    }
    return frames, tables


def load_chem97():
    """Pupils as the unit, in schools in authorities that have no table."""
    rows = read_table("chem97")
    frames = {
        "schools": rows[["school", "lea"]].drop_duplicates(),
        "pupils": rows.drop(columns=["lea", "gcsecnt"]),
    }
    tables = {
        "authorities": {"implicit": True, "primary_key": "lea"},
        "schools": {"primary_key": "school", "foreign_keys": [refer_to("authorities", "lea")]},
        "pupils": {
            "primary_key": "student",
            "privacy_unit": True,
            "foreign_keys": [refer_to("schools", "school")],
        },
    }
    return frames, tables


# Each loader, and the table whose rows the discriminator sees with their children.
DATASETS = {
    "oulad": (load_oulad, "enrolments"),
    "clinic": (lambda: generate_clinic(10_000), "patients"),
    "pslm": (load_pslm, "households"),
    "flights": (load_flights, "planes"),
    "chem97": (load_chem97, "schools"),
}


def aggregate_children(dataset, name, levels):
    """The table `name` as numbers, with the count and aggregates of its descendants.

    `levels` holds each category's most frequent levels, and is filled at the first call.
    """
    table, parts = dataset.tables[name], {}
    for column in table.names:
        if isinstance((values := table.frame[column]).dtype, pd.CategoricalDtype):
            common = levels.setdefault(
                (name, column), values.value_counts().index[:MAX_SHARE_LEVELS]
            )
            parts |= {f"{column}={level}": (values == level).astype(float) for level in common}
        else:
            parts[column] = table.get_numbers(column)
    frame = pd.DataFrame(parts, index=range(len(table)))
    for key in dataset.schema.list_child_keys(name):
        children = aggregate_children(dataset, key.table, levels)
        groups = children.groupby(dataset.parent_rows[key])
        numbers = [column for column in children if "=" not in column and "." not in column]
        aggregates = {"mean": groups.mean()} | {
            f: groups[numbers].agg(f) for f in ("min", "max", "std")
        }
        for function, values in aggregates.items():
            frame = frame.join(values.add_prefix(f"{function}.{key.table}."))
        frame[f"count of {key.table}"] = dataset.count_children(key)
    return frame


def measure_discriminator(real, synthetic, name):
    """The accuracy of gradient boosting in 3-fold cross-validation, with whole units in a fold."""
    levels = {}
    frames = [aggregate_children(each, name, levels) for each in (real, synthetic)]
    labels = np.repeat([0, 1], [len(frame) for frame in frames])
    units = np.concatenate([pd.factorize(each.tables[name].units)[0] for each in (real, synthetic)])
    features = pd.concat(frames).dropna(axis=1, how="all").to_numpy()
    model = HistGradientBoostingClassifier(random_state=0)
    folds = GroupKFold(3, shuffle=True, random_state=0)
    return cross_val_score(model, features, labels, groups=units, cv=folds).mean()


def compute_pass_rates(dataset):
    """The share of oulad's enrolments that pass, by their mean mark."""
    owner_rows = dataset.parent_rows[dataset.schema.get_owner_key("marks")]
    means = dataset.tables["marks"].frame["score"].groupby(owner_rows).mean()
    passes = dataset.tables["enrolments"].frame["final_result"].isin(["Pass", "Distinction"])
    return passes.groupby(pd.cut(means, MARK_EDGES)).mean().round(3).tolist()


def report_fidelity(name):
    """Draw from the training partition, then run the gate and the discriminator."""
    load, parent_name = DATASETS[name]
    frames, tables = load()
    study = Study.model_validate({"tables": tables})
    real = build_gold_dataset(study, frames).table
    gold = split_data(real, study, Seed(0))
    options = SynthesisOptions(study, study.synthesis)
    candidate = synthesize_candidate(gold.training, options, Seed(0), gold.combined)
    synthetic = candidate.implicates[0]
    print(f"{name}: accuracy {measure_discriminator(real, synthetic, parent_name):.1%}")
    for key in real.schema.list_child_keys(parent_name):
        for label, counts in (
            ("real", real.count_children(key)),
            ("synthetic", synthetic.count_children(key)),
        ):
            print(f"  {key.table}, {label}: mean {counts.mean():.3f}, sd {counts.std():.3f}")
    if name == "oulad":
        print(f"  pass rates: {compute_pass_rates(real)}, {compute_pass_rates(synthetic)}")
    for notice in candidate.provenance.notices:
        print(f"  {notice}")
    result = run_evaluation(gold, candidate, study, Seed(0))
    print(f"  gate: {len(result.failures)} of {len(result.checks)} checks missed")
    for check in result.failures:
        measurement = check.measurement
        print(f"    {check.name} {measurement.columns}: {measurement.value} for {check.limit}")


def measure_cpu_seconds(*arguments):
    start = time.process_time()
    synthwright.synthesize(*arguments, seed=0, progress=False)
    return time.process_time() - start


def report_speed(name):
    """Compare with synthesizing each private table alone, without its private keys."""
    frames, tables = DATASETS[name][0]()
    dataset = build_gold_dataset(Study.model_validate({"tables": tables}), frames).table
    flat_seconds = sum(
        measure_cpu_seconds(frames[table_name][list(table.names)])
        for table_name in dataset.schema.private_names
        if (table := dataset.tables[table_name]).columns
    )
    seconds = measure_cpu_seconds(frames, {"tables": tables})
    print(f"{name}: {seconds:.1f} s, flat {flat_seconds:.1f} s, ratio {seconds / flat_seconds:.1f}")


def report_scaling():
    """Time the clinic with 4 and with 40 visits a patient."""
    times = []
    for visit_count in (4, 40):
        frames, tables = generate_clinic(3000, visit_count)
        times.append(measure_cpu_seconds(frames, {"tables": tables}))
    print(f"scaling: {times[0]:.1f} s and {times[1]:.1f} s, ratio {times[1] / times[0]:.1f}")


def main(mode="all", *names):
    for frames, tables in (generate_courses(400), generate_clinic(400, 1)):  # Loads the kernels.
        measure_cpu_seconds(frames, {"tables": tables})
    for name in names or DATASETS:
        if mode in ("all", "fidelity"):
            report_fidelity(name)
        if mode in ("all", "speed"):
            report_speed(name)
    if mode in ("all", "scaling"):
        report_scaling()


if __name__ == "__main__":
    main(*sys.argv[1:])
