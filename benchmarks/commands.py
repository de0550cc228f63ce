"""Time and peak memory of each command, on a table and on one ten times as long.

    python benchmarks/commands.py [--rows 5000]

The table is a generated register of 24 columns. Each command is a whole process, with compiled
kernels. Its CPU time includes its child processes, and its memory is that of the largest.
"""

import getpass
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import run_in_subprocess
from timing import Timing, build_parser, generate_register, print_timings

import synthwright

COMMAND = [sys.executable, "-m", "synthwright"]
STAFF = [{"name": "Steward", "account": getpass.getuser()}]
GOVERNANCE = {
    "release": {"approvers": STAFF},
    "validation": {"staff": STAFF, "answered": "automatically"},
}
REQUEST = {"analyses": [{"statistic": "mean", "of": "wages", "by": ["sex"]}]}
AWAITING_APPROVAL = 4


def time_command(arguments, directory, expected_statuses=(0,)):
    start = time.perf_counter()
    command = [*COMMAND, *arguments.split()]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in expected_statuses, output
    return Timing(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss)


def write_inputs(row_count, directory):
    frame = generate_register(row_count)
    is_holdout = frame.index % 5 == 0
    parts = {"all": frame, "train": frame[~is_holdout], "holdout": frame[is_holdout]}
    for name, part in parts.items():
        part.to_csv(directory / f"{name}.csv", index=False)
    (directory / "request.yaml").write_text(json.dumps(REQUEST))
    real, holdout = frame[:1000], frame[1000:1500]  # Compiles the kernels.
    synthwright.evaluate(real, synthwright.synthesize(real, progress=False), holdout=holdout)


def time_commands(row_count, directory):
    # In a subprocess, because a child's peak memory is never below its parent's.
    run_in_subprocess(write_inputs, row_count, directory)
    yield "--help", time_command("--help", directory)
    yield "init", time_command("init all.csv -o study.yaml", directory)
    with (directory / "study.yaml").open("a") as study:
        study.writelines(f"{key}: {json.dumps(value)}\n" for key, value in GOVERNANCE.items())
    yield "check", time_command("check study.yaml", directory)
    yield "synthesize", time_command("synthesize train.csv -o synthetic.csv", directory)
    evaluate = "evaluate train.csv synthetic.csv --holdout holdout.csv --report report.html"
    yield "evaluate --report", time_command(evaluate, directory, (0, 3))
    yield "run", time_command("run study.yaml", directory, (AWAITING_APPROVAL,))
    (run,) = (record.parent for record in directory.glob("workspace/*/*/record.json"))
    yield "approve", time_command(f"approve {run} --reason timing", directory)
    yield "verify", time_command(f"verify {run}/release", directory)
    yield "status", time_command("status", directory)
    yield "validate", time_command("validate study.yaml request.yaml", directory)
    yield "rerun --exact", time_command(f"rerun {run} --exact", directory, (AWAITING_APPROVAL,))


if __name__ == "__main__":
    options, timings = build_parser(__doc__).parse_args(), {}
    for row_count in (options.rows, 10 * options.rows):
        with tempfile.TemporaryDirectory() as directory:
            results = time_commands(row_count, Path(directory))
            timings[f"{row_count:,} rows"] = {f"`{name}`": timing for name, timing in results}
    print_timings("command", timings)
