"""The time and the findings of `synthwright audit`. Arguments select cases by name."""

import sys
import time

import numpy as np
import pandas as pd
from common import NHEFS_COLUMNS, get_table_path, print_table, read_frame

from synthwright.audit.procedure import audit_study
from synthwright.core.seed import Seed
from synthwright.gold.build import build_gold_table
from synthwright.pipeline.audit_evidence import create_recipe
from synthwright.schemas.study import Study

COLUMNS = {
    "nhefs": NHEFS_COLUMNS,
    "flights": ["month", "carrier", "origin", "dest", "dep_delay", "air_time"],
}
CASES = {  # The table, its row count and the plan.
    "nhefs": ("nhefs", 1600, {}),
    "cps1988": ("cps1988", 5000, {}),
    "cps1988-cart": ("cps1988", 5000, {"method": "cart", "min_leaf": 1}),
    "flights-25k": ("flights", 25_000, {}),
    "flights-250k": ("flights", 250_000, {}),
}


def measure_audit(table_name, row_count, plan):
    frame = read_frame(get_table_path(table_name)).sample(row_count, random_state=0)
    study = Study(synthesis=plan)
    table = build_gold_table(study, frame[COLUMNS.get(table_name, frame.columns)]).table
    create_recipe(study, [study.synthesis])(table.take(np.arange(500)), table, Seed(0))
    start, cpu_start = time.perf_counter(), time.process_time()  # The kernels are now loaded.
    report = audit_study(table, create_recipe, study, Seed(1)).report
    return {
        "size": f"{len(table):,} by {len(table.columns)}",
        "seconds": f"{time.perf_counter() - start:.0f}",
        "CPU seconds": f"{time.process_time() - cpu_start:.0f}",
        "failed checks": ", ".join(check.name for check in report.verdict.failures) or "none",
    } | {
        f"{attack.group}: TPR, epsilon": f"{attack.tpr:.2f}, {attack.epsilon:.1f}"
        for attack in (*report.attacks, *report.probes)
    }


if __name__ == "__main__":
    results = {name: measure_audit(*CASES[name]) for name in sys.argv[1:] or CASES}
    print_table(pd.DataFrame(results).fillna("").rename_axis("audit"))
