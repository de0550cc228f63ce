"""Eight quarterly editions of cps1988 with 90% overlap: their plans, trend and joint leakage.

python benchmarks/series.py [EDITIONS]    EDITIONS is the study's stated horizon, if any
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from common import SHARED, get_table_path, load_referee_module, print_table, read_frame

from synthwright.governance.series import get_released_attempt
from synthwright.workspace.study_directory import StudyDirectory

QUARTER_COUNT, ROW_COUNT, NEW_ROW_COUNT = 8, 15_000, 1_500
PREDICTORS = ["education", "experience", "experience * experience", "ethnicity"]
FORMULA = "np.log(wage) ~ education + experience + I(experience**2) + ethnicity"


def estimate_return(frame):
    fit = smf.ols(FORMULA, frame).fit()
    return fit.params["experience"], fit.bse["experience"]


def main(directory, editions):
    people = read_frame(get_table_path("cps1988")).sample(frac=1, random_state=0)
    regression = {"response": "log(wage)", "predictors": PREDICTORS}
    study = {
        "name": "quarterly",
        "input": {"path": "quarter.csv"},
        "use_cases": [{"name": "earnings", "regressions": [regression]}],
        "release": {"editions": editions},
    }
    (directory / "study.yaml").write_text(json.dumps(study))
    rows, releases, members = [], [], []
    for quarter in range(QUARTER_COUNT):
        frame = people[quarter * NEW_ROW_COUNT :].head(ROW_COUNT)
        frame.to_csv(directory / "quarter.csv", index_label="person_id")
        command = [sys.executable, "-m", "synthwright", "run", directory / "study.yaml"]
        subprocess.run(command, check=True)
        run = StudyDirectory(directory / "workspace/quarterly").list_releases()[-1]
        attempt, gold = get_released_attempt(run), run.load_gold()
        releases.append(read_frame(run.release / "synthetic_1.csv"))
        members.append(gold.training.frame.assign(unit=gold.training.units))
        (real, standard_error), (synthetic, _) = map(estimate_return, (frame, releases[-1]))
        plan = attempt.revision.plan
        rows.append(
            {
                "attempts": attempt.number,
                "method": plan.method,
                "protection": plan.protection_level,
                "real": round(real, 4),
                "synthetic": round(synthetic, 4),
                "standard errors": round((synthetic - real) / standard_error, 1),
            }
        )
    print_table(pd.DataFrame(rows, range(1, QUARTER_COUNT + 1)).rename_axis("quarter"))

    training = pd.concat(members).drop_duplicates("unit").drop(columns="unit").astype(people.dtypes)
    numbered = [t.assign(copy=t.groupby(list(people)).cumcount()) for t in (people, training)]
    others = pd.concat(numbered).drop_duplicates(keep=False).drop(columns="copy")
    sys.path.append(str(SHARED / "referee"))
    scorer = load_referee_module("reconstruction")
    advantage = scorer.compute_membership_advantage(training, others, pd.concat(releases))
    print(f"Membership advantage against all editions together: {np.round(advantage, 3)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), int(sys.argv[1]) if sys.argv[1:] else None)
