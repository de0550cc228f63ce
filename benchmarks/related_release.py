"""The five OULAD tables from `init` to a release, measured with pandas and scikit-learn alone.

python benchmarks/related_release.py [RELEASE_DIRECTORY]
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import get_table_path, read_frame
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold, cross_val_score

COURSE = ["code_module", "code_presentation"]
ENROLMENT = [*COURSE, "id_student"]
PRIMARY_KEYS = {
    "courses": COURSE,
    "assessments": ["id_assessment"],
    "enrolments": ENROLMENT,
    "registrations": ENROLMENT,
    "marks": ["id_assessment", "id_student"],
}
MARK_EDGES = [-1, 40, 55, 70, 85, 100]


def make_release(directory):
    """Run `init` and `run` on the unedited draft, and return the release's directory."""
    command = [sys.executable, "-m", "synthwright"]
    paths = [get_table_path(f"oulad_{name}") for name in PRIMARY_KEYS]
    subprocess.run([*command, "init", *paths, "-o", directory / "oulad.yaml"], check=True)
    subprocess.run([*command, "run", directory / "oulad.yaml"], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"CPU seconds: {usage.ru_utime + usage.ru_stime:.0f}")
    return next(directory.glob("workspace/oulad/*/release"))


def join_marks(tables):
    return tables["marks"].merge(tables["assessments"][["id_assessment", *COURSE]], how="left")


def count_key_errors(tables):
    """The rows with a duplicate primary key, and the orphans."""
    duplicates = sum(tables[name].duplicated(key).sum() for name, key in PRIMARY_KEYS.items())
    links = [
        (tables["enrolments"], "courses"),
        (tables["registrations"], "enrolments"),
        (tables["marks"], "assessments"),
        (join_marks(tables), "enrolments"),
    ]
    orphans = sum(
        len(child) - len(child.merge(tables[parent][PRIMARY_KEYS[parent]]))
        for child, parent in links
    )
    return duplicates, orphans


def summarize_enrolments(tables):
    """One row for each enrolment, with its registration and the aggregates of its marks."""
    marks = join_marks(tables).groupby(ENROLMENT)
    aggregates = marks.agg(
        mark_count=("id_assessment", "size"),
        mean_score=("score", "mean"),
        mean_day=("date_submitted", "mean"),
        banked=("is_banked", "mean"),
    )
    rows = tables["enrolments"].merge(tables["registrations"], how="left")
    rows = rows.merge(aggregates.reset_index(), how="left").fillna({"mark_count": 0})
    return rows.assign(course_count=rows.groupby("id_student")["id_student"].transform("size"))


def compute_pass_rates(rows):
    bands = pd.cut(rows["mean_score"], MARK_EDGES)
    return rows["final_result"].isin(["Pass", "Distinction"]).groupby(bands, observed=True).mean()


def measure_discriminator(real, synthetic):
    """The cross-validated accuracy of boosted trees, with each student in one fold."""
    rows = pd.concat([real, synthetic], ignore_index=True)
    features = rows.drop(columns="id_student")
    features = features.astype(dict.fromkeys(features.select_dtypes("str"), "category"))
    labels = np.repeat([0, 1], [len(real), len(synthetic)])
    folds = GroupKFold(3, shuffle=True, random_state=0)
    model = HistGradientBoostingClassifier(random_state=0)
    return cross_val_score(model, features, labels, groups=rows["id_student"], cv=folds).mean()


def report_release(directory):
    real = {name: read_frame(get_table_path(f"oulad_{name}")) for name in PRIMARY_KEYS}
    synthetic = {name: read_frame(directory / f"{name}_1.csv") for name in PRIMARY_KEYS}
    print("Duplicate keys and orphans:", *count_key_errors(synthetic))
    real_ids = synthetic["enrolments"]["id_student"].isin(real["enrolments"]["id_student"])
    print("Real student ids:", real_ids.sum())
    real_rows, rows = summarize_enrolments(real), summarize_enrolments(synthetic)
    rates = pd.DataFrame({"real": compute_pass_rates(real_rows), "ours": compute_pass_rates(rows)})
    print(rates.assign(relative_error=rates["ours"] / rates["real"] - 1).round(3))
    print(f"Marks per enrolment: {rows['mark_count'].mean():.3f}", end=" ")
    print(f"(real {real_rows['mark_count'].mean():.3f})")
    print(f"Discriminator accuracy: {measure_discriminator(real_rows, rows):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        report_release(Path(sys.argv[1]) if sys.argv[1:] else make_release(Path(scratch)))
