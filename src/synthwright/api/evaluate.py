"""Step 3 on any tool's files, without Prefect."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from synthwright.api.model import to_source
from synthwright.api.progress import open_progress
from synthwright.api.related import read_related_evaluation
from synthwright.api.settings import StudyLike, Texts, UseCases, build_study
from synthwright.core.arrays import Mask
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.dataset import list_private_tables
from synthwright.core.errors import DataError, StudyError
from synthwright.core.gold import GoldStandard, PreprocessingReport
from synthwright.core.progress import Progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.verdict import EvaluationResult
from synthwright.evaluation.encoding import ColumnCodebook
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.evaluation.study_validation import check_study
from synthwright.gold.build import build_gold_table, read_external_implicate, read_holdout
from synthwright.gold.preparation import InputData
from synthwright.schemas.study import Study
lazy from synthwright.api import plots
lazy from synthwright.api.display import render_evaluation
lazy from synthwright.scaffold.related_study import add_inferred_tables

type DataSource = pd.DataFrame | Path | str | Mapping[str, pd.DataFrame | Path | str]


@dataclass(frozen=True)
class Evaluation:
    verdict: EvaluationResult = field(repr=False)
    study: Study = field(repr=False)
    gold: GoldStandard[Any] = field(repr=False)
    candidate: Candidate[Any] = field(repr=False)

    def __repr__(self) -> str:
        failed_names = ", ".join(check.name for check in self.verdict.failures)
        return "Evaluation(passed)" if self.passed else f"Evaluation(missed {failed_names})"

    def _repr_html_(self) -> str:
        return render_evaluation(self.verdict)

    @property
    def passed(self) -> bool:
        return self.verdict.passed

    @property
    def checks(self) -> pd.DataFrame:
        """One row for each threshold."""
        return pd.DataFrame(self.to_dict()["checks"]).set_index("name")

    @property
    def measurements(self) -> pd.DataFrame:
        """One row for each score, with or without a threshold."""
        return pd.DataFrame(self.to_dict()["measurements"])

    def to_dict(self) -> dict[str, Any]:
        """Return the scores and verdicts, JSON-serializable and without confidential values."""
        checks = [asdict(check) for check in self.verdict.checks]
        return {
            "passed": self.passed,
            "notices": list(self.verdict.notices),
            "checks": [{"name": c["name"], **c.pop("measurement"), **c} for c in checks],
            "measurements": [asdict(measurement) for measurement in self.verdict.measurements],
        }

    def plot_column(self, name: str, *, table: str | None = None, ax: Axes | None = None) -> Axes:
        """Plot the real and the synthetic distribution of column `name`, and return the axes.

        In each plot method, `table` selects one of related tables, and `ax` the axes to draw on.
        """
        return plots.plot_column(self._select_tables(table), name, ax)

    def plot_pair(
        self, x: str, y: str, *, table: str | None = None, ax: Sequence[Axes] | None = None
    ) -> Any:
        """Plot the real and the synthetic joint distribution of `x` and `y`, on two axes."""
        return plots.plot_pair(self._select_tables(table), x, y, ax)

    def plot_associations(
        self,
        columns: Sequence[str] | None = None,
        *,
        table: str | None = None,
        ax: Sequence[Axes] | None = None,
    ) -> Any:
        """Plot Cramér's V of each pair of `columns`, on three axes: real, synthetic, difference."""
        return plots.plot_associations(self._select_tables(table), columns, self.verdict, ax)

    def plot_regression(
        self,
        formula: str | None = None,
        *,
        family: str = "linear",
        table: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot the real and synthetic coefficients of `formula`, such as `"y ~ a + log(b)"`.

        `family` is `linear`, `logistic` or `poisson`. The default is the study's first regression.
        """
        return plots.plot_regression(self._select_tables(table), formula, family, self.study, ax)

    def _select_tables(self, table: str | None) -> list[Table]:
        """The real table, with its holdout, and then each implicate."""
        tables = [self.gold.combined, *self.candidate.implicates]
        names = list(list_private_tables(self.gold.training)) if self.study.tables else [None]
        if table not in names:
            choices = f"one of {', '.join(map(str, names))}" if self.study.tables else "no value"
            raise StudyError(f"`table` takes {choices} in this evaluation.")
        return tables if table is None else [each.tables[table] for each in tables]


def plot_tradeoff(
    evaluations: Mapping[Any, Evaluation] | Sequence[Evaluation], *, ax: Axes | None = None
) -> Axes:
    """Plot the utility lost against the risk of `evaluations`, labelled by key or by position."""
    items = evaluations.items() if isinstance(evaluations, Mapping) else enumerate(evaluations, 1)
    return plots.plot_tradeoff({str(label): each.verdict for label, each in items}, ax)


def evaluate(
    confidential: DataSource,
    synthetic: DataSource | Sequence[DataSource],
    *,
    holdout: DataSource | None = None,
    study: StudyLike = None,
    rules: Texts = None,
    keys: Texts = None,
    sensitive: Texts = None,
    weight: str | None = None,
    unit: Texts = None,
    use_cases: UseCases = None,
    everything: bool = True,
    progress: Progress | bool = True,
) -> Evaluation:
    """Measure the implicates in `synthetic` against the thresholds of `study`, or the defaults.

    `confidential` contains the synthesizer's training rows, and `holdout` other rows from the same
    source. Without `holdout`, the risk of a fully synthetic file is inconclusive.
    `everything=False` skips the metrics that have no threshold. For related tables, each source is
    a dict of frames or a directory. `fit` describes the other parameters.
    """
    study = build_study(study, rules, keys, sensitive, weight, unit, use_cases)
    with open_progress(progress) as callback:
        return _evaluate_sources(confidential, synthetic, holdout, study, everything, callback)


def _evaluate_sources(
    confidential: DataSource,
    synthetic: DataSource | Sequence[DataSource],
    holdout: DataSource | None,
    study: Study,
    everything: bool,
    progress: Progress,
) -> Evaluation:
    is_single = isinstance(synthetic, pd.DataFrame | Path | str | Mapping)
    sources = list(map(to_source, [synthetic] if is_single else synthetic))  # type: ignore[arg-type]
    if not sources:
        raise DataError("There is nothing to evaluate. Give at least one synthetic file.")
    progress("Reading", 0, 1)
    if holdout is not None and study.households:
        # `confidential` and `holdout` each contain the members of only some households.
        households = study.households.model_copy(update={"on_empty": "drop"})
        study = study.model_copy(update={"households": households})
    if isinstance(confidential, Mapping) and not study.tables:
        study = add_inferred_tables(study, to_source(confidential))
    read_files: Any = read_related_evaluation if study.tables else _read_evaluation
    gold, candidate, preparation = read_files(
        to_source(confidential), sources, to_source(holdout), study
    )
    # No release depends on these draws, and the same files should get the same verdict.
    verdict = run_evaluation(
        gold, candidate, study, Seed(0), everything=everything, progress=progress
    )
    warnings = (
        *preparation.notices,
        preparation.unit,
        *candidate.provenance.notices,
        *verdict.notices,
    )
    return Evaluation(replace(verdict, notices=warnings), study, gold, candidate)


def _read_evaluation(
    confidential: InputData, sources: Sequence[InputData], holdout: InputData | None, study: Study
) -> tuple[GoldStandard, Candidate, PreprocessingReport]:
    if any(isinstance(source, Mapping) for source in (confidential, *sources, holdout)):
        raise StudyError("Several tables need a study with `tables`, which `init` drafts.")
    gold_table = build_gold_table(study, confidential, allows_content_loss=True)
    training, preparation = gold_table.table, gold_table.preparation
    check_study(training, study)
    empty_table = training.take(np.arange(0))
    holdout_table = empty_table if holdout is None else read_holdout(holdout, training, study)
    gold = GoldStandard(training, holdout_table, empty_table, gold_table.excluded)
    implicates, extra_columns = zip(
        *(read_external_implicate(source, training, study) for source in sources),
        strict=True,
    )
    candidate = replace(_infer_candidate(gold, implicates, study), extra_columns=extra_columns)
    return gold, candidate, preparation


def _infer_candidate(gold: GoldStandard, implicates: tuple[Table, ...], study: Study) -> Candidate:
    """Build the candidate for `implicates`, and infer whether the synthesis is partial.

    It is partial if `study` says so or, with no holdout, if some columns equal the training data.
    """
    training, plan = gold.training, study.synthesis
    may_be_partial = plan.is_partial or not len(gold.holdout)
    unchanged_cells = _find_unchanged_cells(training, implicates) if may_be_partial else {}
    unchanged_names = {name for name, is_unchanged in unchanged_cells.items() if is_unchanged.all()}
    if not (plan.is_partial or 0 < len(unchanged_names) < len(unchanged_cells)):
        return Candidate(implicates, Provenance({}, None, len(training)))
    kept_names = tuple(name for name in training.names if name in {*plan.keep, *unchanged_names})
    warning = f"Judged as a partial synthesis that keeps {', '.join(kept_names) or 'some rows'}."
    provenance = Provenance(
        {}, None, len(training), kept_names, plan.replace is not None, notices=(warning,)
    )
    is_unchanged_row = (
        np.all(list(unchanged_cells.values()), axis=0)
        if unchanged_cells
        else np.zeros(len(training), bool)
    )
    is_row_aligned = unchanged_names >= set(plan.keep) and (
        unchanged_names or is_unchanged_row.mean() >= 0.5
    )
    if not is_row_aligned:
        return Candidate(implicates, provenance)
    return Candidate(
        implicates,
        provenance,
        np.arange(len(training)),
        ~is_unchanged_row if plan.replace else None,
    )


def _find_unchanged_cells(training: Table, implicates: tuple[Table, ...]) -> dict[str, Mask]:
    """For each non-constant column, mask the rows where all `implicates` equal `training`."""
    unchanged_cells = {}
    for name in training.names if {len(table) for table in implicates} == {len(training)} else ():
        encoder = ColumnCodebook(training, name)
        codes = encoder.encode(training)[0]
        if np.ptp(codes):
            unchanged_cells[name] = np.all(
                [encoder.encode(table)[0] == codes for table in implicates], axis=0
            )
    return unchanged_cells
