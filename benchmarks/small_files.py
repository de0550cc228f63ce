"""Unedited `init` and `run` on 15 columns of nhefs, against independent columns and leaky files."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import NHEFS_COLUMNS, get_table_path, print_table, read_frame

import synthwright
from synthwright.governance.series import get_released_attempt
from synthwright.workspace.study_directory import StudyDirectory

DONOR_CART = ["synthesis.method=cart", "synthesis.min_leaf=1", "loop.attempts=1"]


def run_study(frame, directory, settings=()):
    """The exit status of `run` on the drafted study, and its run."""
    directory.mkdir()
    frame.to_csv(directory / "data.csv", index=False)
    overrides = [f"--set={setting}" for setting in settings]
    for arguments in (["init", "data.csv"], ["run", "study.yaml", *overrides]):
        command = [sys.executable, "-m", "synthwright", *arguments]
        status = subprocess.run(command, cwd=directory, check=False).returncode
    return status, StudyDirectory(directory / "workspace/study").list_releases()


def compute_correlation_error(real, synthetic):
    """The root mean square error of the rank correlations."""
    errors = (real.corr("spearman") - synthetic.corr("spearman")).to_numpy()
    return round(float(np.sqrt(np.mean(errors[np.triu_indices(len(errors), 1)] ** 2))), 3)


def measure_size(row_count, directory):
    real = read_frame(get_table_path("nhefs"))[NHEFS_COLUMNS].sample(row_count, random_state=1)
    start = time.perf_counter()
    _, (run,) = run_study(real, directory / "default")
    seconds, attempt = time.perf_counter() - start, get_released_attempt(run)
    checks = {check.name: check.measurement.value for check in attempt.sealed_verdict.checks}
    study = {"synthesis": {"find_mappings": False}}
    (independent,) = synthwright.synthesize(real, study, method="marginal", seed=0)
    released = read_frame(run.release / "synthetic_1.csv")
    return {
        "attempts": attempt.number,
        "protection": attempt.revision.plan.protection_level,
        "seconds": round(seconds),
        "reconstruction": round(checks["membership_reconstruction"], 3),
        "correlation error": compute_correlation_error(real, released),
        "of independent columns": compute_correlation_error(real, independent),
        "status of donor CART": run_study(real, directory / "cart", DONOR_CART)[0],
        "a copy passes": synthwright.evaluate(real, real, everything=False).passed,
    }


if __name__ == "__main__":
    results = {}
    for size in (1629, 800):
        with tempfile.TemporaryDirectory() as temporary_directory:
            results[size] = measure_size(size, Path(temporary_directory))
    print_table(pd.DataFrame(results).T.rename_axis("rows"))
