"""The attempts that an unedited draft study needs, and its outcome on the sealed holdout.

python benchmarks/default_runs.py REPEATS [STUDY ...]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import get_table_path, print_table
from loop import run_attempt, search_plans

from synthwright.api.synthesize import override_plan
from synthwright.cli.example import write_example
from synthwright.core.seed import Seed
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.gold.build import build_gold_table
from synthwright.gold.holdout import split_holdout
from synthwright.scaffold.study_template import parse_init_settings, render_study_template
from synthwright.schemas.loading import load_study
from synthwright.schemas.record import Revision
from synthwright.schemas.use_cases import Regression, UseCase
from synthwright.tuning.plan_search import propose_revision

STUDIES = (
    "example", "nhanes", "national2019", "adult", "diamonds", "gss_wages", "ce2015", "cps1988",
)  # fmt: skip
WAGE_REGRESSION = Regression(
    response="log(wage)",
    predictors=("education", "experience", "experience * experience", "ethnicity", "parttime"),
)


def draft_study(name, directory):
    """The study that `init` drafts. That of cps1988 adds five implicates and a regression."""
    if name == "example":
        return load_study(write_example(directory))
    path = directory / f"{name}.yaml"
    path.write_text(render_study_template(parse_init_settings(get_table_path(name), ()), path)[0])
    study = load_study(path)
    if name != "cps1988":
        return study
    use_cases = (UseCase(name="wages", regressions=(WAGE_REGRESSION,)),)
    return override_plan(study, implicates=5).model_copy(update={"use_cases": use_cases})


def format_failures(verdict):
    failures = [f"{check.name} {check.measurement.value or 0:.3f}" for check in verdict.failures]
    return ", ".join(failures) or "passed"


def run_study(study, table, seed):
    gold, candidates = split_holdout(table, study, seed), {}
    first = run_attempt(gold, study, Revision(plan=study.synthesis), seed, 1, candidates)
    *_, last = attempts = search_plans(
        gold, study, first, seed, lambda a: propose_revision(study, a, table.columns), candidates
    )
    sealed_outcome = "not opened"
    if last.verdict.passed:
        verdict = run_evaluation(gold, candidates[last.number], study, seed, sealed=True)
        sealed_outcome = format_failures(verdict)
    return {
        "attempts": len(attempts),
        "sealed holdout": sealed_outcome,
        "outcomes": " / ".join(format_failures(attempt.verdict) for attempt in attempts),
        "changes": "; ".join(change for a in attempts for change in a.revision.changes),
        "variance inflation": last.provenance.variance_inflation,
    }


def main():
    for name in sys.argv[2:] or STUDIES:
        with TemporaryDirectory() as directory:
            study = draft_study(name, Path(directory))
            table = build_gold_table(study).table
        rows = [run_study(study, table, Seed(repeat)) for repeat in range(int(sys.argv[1]))]
        print_table(pd.DataFrame(rows).rename_axis(name))


if __name__ == "__main__":
    main()
