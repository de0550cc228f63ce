"""What the gate does with fresh real samples of related and clustered data, and planted copies.

    python benchmarks/structure_gate.py [--splits 5] [DATASET ...]

Half of a dataset's clusters stand for the synthetic file. A fifth of the other half's people are
held out. Copies of training clusters are then added under new keys, exactly or with noise of 3% of
each number's standard deviation.
"""

import argparse
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
from common import get_table_path, print_table, read_frame

import synthwright

COURSE = ["code_module", "code_presentation"]
ENROLMENT = [*COURSE, "id_student"]
COURSE_KEY = {"columns": COURSE, "references": "courses"}
OULAD_TABLES = {
    "courses": {"public": True, "primary_key": COURSE},
    "assessments": {"public": True, "primary_key": "id_assessment", "foreign_keys": [COURSE_KEY]},
    "students": {"implicit": True, "primary_key": "id_student"},
    "enrolments": {
        "primary_key": ENROLMENT,
        "foreign_keys": [{"columns": "id_student", "references": "students"}, COURSE_KEY],
    },
    "registrations": {
        "primary_key": ENROLMENT,
        "foreign_keys": [{"columns": ENROLMENT, "references": "enrolments"}],
    },
    "marks": {
        "primary_key": ["id_assessment", "id_student"],
        "foreign_keys": [
            {"columns": "id_assessment", "references": "assessments"},
            {
                "columns": [*(f"assessments.{name}" for name in COURSE), "id_student"],
                "references": "enrolments",
            },
        ],
    },
}
STAR = {
    "panel": {"id": "id", "time": "yrs"},
    "clusters": [{"id": "sch"}, {"id": "tch"}],
    "columns": {"birthq": {"type": "category"}},
}
PEOPLE = ((1, False), (5, False), (20, True))
SCHOOLS = ((1, False), (1, True))
# The study, the ids of a cluster and a person, and each planted count with whether it is noisy.
DATASETS = {
    "oulad": ({"tables": OULAD_TABLES}, "id_student", "id_student", PEOPLE),
    "randhie": ({"panel": {"id": "zper", "time": "year"}}, "zper", "zper", PEOPLE),
    "pslm_persons": ({"households": {"id": "hhcode"}}, "hhcode", "hhcode", PEOPLE),
    "star_long": (STAR, "sch", "id", SCHOOLS),
    "chem97": ({"clusters": [{"id": "school"}]}, "school", "student", ((5, False), (5, True))),
}
MAX_CLUSTERS = 12_000
KEY_NAMES = {
    "id_student",
    "id_assessment",
    "zper",
    "hhcode",
    "sch",
    "tch",
    "id",
    "school",
    "student",
}


def load_tables(name):
    if name == "oulad":
        names = [table for table in OULAD_TABLES if table != "students"]
        return {table: read_frame(get_table_path(f"oulad_{table}")) for table in names}
    frame = read_frame(get_table_path(name))
    return {name: frame.drop(columns=["PSU", "lea", "gcsecnt"], errors="ignore")}


def select_rows(tables, id_name, ids):
    return {n: t[t[id_name].isin(ids)] if id_name in t else t for n, t in tables.items()}


def perturb_numbers(frame, population, rng, min_value_count=20):
    """Add noise to the nonzero values of each number with over `min_value_count` values."""
    frame = frame.copy()
    for name, values in population.select_dtypes("number").items():
        if name not in KEY_NAMES and values.nunique() > min_value_count:
            noisy = frame[name] + rng.normal(0, 0.03 * values.std(), len(frame)) * (
                frame[name] != 0
            )
            frame[name] = noisy.round(0 if (values.dropna() % 1 == 0).all() else 3)
    return frame


def evaluate_split(name, tables, number, copy_count, is_noisy):
    study, cluster_id, person_id, _ = DATASETS[name]
    rng, private = np.random.default_rng(number), list(tables.values())[-1]
    clusters = np.unique(
        np.concatenate([t[cluster_id] for t in tables.values() if cluster_id in t])
    )
    real_ids, fresh_ids = np.array_split(rng.permutation(clusters)[:MAX_CLUSTERS], 2)
    real, synthetic = (select_rows(tables, cluster_id, ids) for ids in (real_ids, fresh_ids))
    people = rng.permutation(real_ids if person_id == cluster_id else private[person_id].unique())
    holdout, training = (
        select_rows(real, person_id, ids) for ids in np.split(people, [len(people) // 5])
    )
    copied_ids = real_ids[np.isin(real_ids, list(training.values())[-1][cluster_id])][:copy_count]
    for table, rows in select_rows(training, cluster_id, copied_ids).items():
        if cluster_id in rows:
            rows = perturb_numbers(rows, tables[table], rng) if is_noisy else rows
            synthetic[table] = pd.concat([synthetic[table], rows], ignore_index=True)
    for table, rows in synthetic.items():
        new_keys = {n: rows[n] + 10**11 for n in KEY_NAMES - {"id_assessment"} if n in rows}
        synthetic[table] = rows.assign(**new_keys)
    training, synthetic, holdout = (
        each if "tables" in study else each[name] for each in (training, synthetic, holdout)
    )
    return synthwright.evaluate(training, synthetic, holdout=holdout, study=study, everything=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=list(DATASETS))
    parser.add_argument("--splits", type=int, default=5)
    arguments, rows = parser.parse_args(), {}
    for name in arguments.datasets:
        tables, cases = load_tables(name), ((0, False), *DATASETS[name][3])
        failures = {case: [] for case in cases}
        for case, number in product(cases, range(arguments.splits)):
            verdict = evaluate_split(name, tables, number, *case).verdict
            failures[case].append([check.name for check in verdict.failures])
        for (count, is_noisy), results in failures.items():
            checks = Counter(check for names in results for check in names)
            rows[f"{name}, {count} {'noisy' if is_noisy else 'exact'} copies"] = {
                "stopped": f"{sum(map(bool, results))} of {len(results)}",
                "by": ", ".join(f"{check} ({times})" for check, times in checks.most_common(8)),
            }
    print_table(pd.DataFrame(rows).T.rename_axis("file"))


if __name__ == "__main__":
    main()
