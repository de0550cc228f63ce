"""The audit's lower bound on epsilon, when the private mechanism's noise is made too small."""

from dataclasses import replace

import pandas as pd
from common import get_table_path, print_table, read_frame

from synthwright.audit.private_mechanism import audit_mechanism
from synthwright.core.seed import Seed
from synthwright.gold.private.build import build_private_table
from synthwright.gold.private.resolution import resolve_private_study
from synthwright.pipeline.private_synthesis import MeasurementPlan
from synthwright.schemas.study import Study

COLUMNS = {
    "wage": {"minimum": 0, "maximum": 20_000, "decimals": 2},
    "education": {"minimum": 0, "maximum": 18, "decimals": 0},
    "ethnicity": {"levels": ["cauc", "afam"]},
    "region": {"type": "category"},
}
NOISE_DIVISORS = (1, 2, 3, 5, 10)
REPEAT_COUNT = 3


def measure_bounds():
    study = Study(columns=COLUMNS, differential_privacy={"epsilon": 1})
    plan = MeasurementPlan.from_study(resolve_private_study(study))
    table, _ = build_private_table(plan.study, read_frame(get_table_path("cps1988")))
    bounds = {}
    for divisor in NOISE_DIVISORS:
        budget = replace(plan.model_budget, rho=plan.model_budget.rho * divisor**2)
        mechanism = replace(plan, model_budget=budget).measure_table
        bounds[f"noise / {divisor}"] = [
            audit_mechanism(table, mechanism, study, Seed(seed)).attacks[0].epsilon
            for seed in range(REPEAT_COUNT)
        ]
    return pd.DataFrame(bounds).round(2)


if __name__ == "__main__":
    print_table(measure_bounds())
