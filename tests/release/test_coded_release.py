"""The gate and the leak scan accept parent codes and new combinations, and block rare ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import synthwright
from support.coded_columns import CODED_COLUMN_KINDS
from support.evaluation import build_study, get_check
from support.runs import overwrite_record
from synthwright.core.errors import DataError
from synthwright.core.seed import Seed
from synthwright.core.verdict import Outcome
from synthwright.evaluation.context import MetricContext, ReferenceData, Scope
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.evaluation.risk.identifying_values import count_identifying_values
from synthwright.gold.build import build_gold_table
from synthwright.gold.holdout import split_holdout
from synthwright.governance.run_creation import begin_run
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.release.finalization import finalize_release
from synthwright.schemas.record import Attempt, Origin, Revision, RunState
from synthwright.synthesis.base import SynthesisOptions
from synthwright.workspace.serialization import hash_directory, save_candidate, save_gold
from synthwright.workspace.study_directory import StudyDirectory

RARE_CODE, RARE_OPTION, RARE_MARK = "Z987", "skywriting", ">987654"


@pytest.fixture(scope="module")
def synthesized(tmp_path_factory):
    rng, path = np.random.default_rng(2), tmp_path_factory.mktemp("input") / "input.csv"
    frame = pd.DataFrame(
        {k: generate(rng, 3000)[0][0] for k, generate in CODED_COLUMN_KINDS.items()}
    )
    frame.loc[0, ["hierarchical_codes", "multi_select", "top_codes"]] = (
        RARE_CODE,
        RARE_OPTION,
        RARE_MARK,
    )
    frame.to_csv(path, index=False)
    study = build_study(input={"path": path})
    gold_table = build_gold_table(study)
    gold = split_holdout(gold_table.table, study, Seed(1))
    options = SynthesisOptions(study, study.synthesis)
    candidate = synthesize_candidate(gold.training, options, Seed(2), gold_table.table)
    return study, gold_table, gold, candidate, run_evaluation(gold, candidate, study, Seed(3))


def release_candidate(directory, synthesized, candidate, file_format="csv"):
    study, gold_table, gold, _, verdict = synthesized
    study = build_study(input={"path": study.input.path}, release={"formats": [file_format]})
    study_directory = StudyDirectory(directory / study.name)
    with study_directory.acquire_lock():
        run = begin_run(study_directory, study, Origin(), {})
    save_gold(gold, run.gold_directory, {})
    save_candidate(candidate, run.get_candidate_directory(1))
    verdict = replace(
        verdict, checks=tuple(replace(c, outcome=Outcome.PASS) for c in verdict.checks)
    )
    attempt = Attempt(
        number=1,
        revision=Revision(plan=study.synthesis),
        provenance=candidate.provenance,
        candidate_sha256=hash_directory(run.get_candidate_directory(1)),
        verdict=verdict,
        sealed_verdict=verdict,
    )
    state, preparation = RunState.AWAITING_APPROVAL, gold_table.preparation
    overwrite_record(run, preparation=preparation, attempts=(attempt,), chosen=1, state=state)
    finalize_release(run)
    return run.release


def test_run_evaluation_parents_marks_and_options_pass(synthesized):
    verdict = synthesized[-1]
    assert get_check(verdict, "identifying_values").measurement.value == 0
    assert Outcome.FAIL not in {check.outcome for check in verdict.failures}


@pytest.mark.parametrize("file_format", ["csv", "xlsx", "parquet", "dta", "sav", "xpt"])
def test_combine_release_counts_top_codes_at_their_limit(tmp_path, synthesized, file_format):
    candidate = synthesized[3]
    directory = release_candidate(tmp_path, synthesized, candidate, file_format)
    expected = np.nan_to_num(candidate.implicates[0].get_numbers("top_codes"), nan=90_000).mean()
    result = synthwright.combine(directory, "top_codes ~ 1")
    assert result["estimate"].iloc[0] == pytest.approx(expected)


@pytest.mark.parametrize("leak", ["code", "parent", "option"])
def test_gate_and_scan_rare_code_or_option_is_blocked(tmp_path, synthesized, leak):
    study, _, gold, candidate, _ = synthesized
    (table,) = candidate.implicates
    name, value = {
        "code": ("hierarchical_codes", RARE_CODE),
        "parent": ("hierarchical_codes", RARE_CODE[:3]),
        "option": ("multi_select", f"web{table.get_column('multi_select').separator}{RARE_OPTION}"),
    }[leak]
    cells = table.frame[name].cat.add_categories([value])
    cells.iloc[7] = value
    leaky = replace(
        candidate, implicates=(replace(table, frame=table.frame.assign(**{name: cells})),)
    )
    reference = ReferenceData(gold, gold.training.names, study, Seed(1), sealed=False)
    (score,) = count_identifying_values(MetricContext(reference, leaky), Scope())
    assert (score.value, score.columns) == (1, (name,))
    with pytest.raises(DataError, match=f"a rare category of {name}"):
        release_candidate(tmp_path, synthesized, leaky)
