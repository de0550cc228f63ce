"""What the risk checks of a run covered, and how another run's checks fall short of that."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from synthwright.core.column import Role
from synthwright.core.dataset import Dataset, get_unit_table, qualify_name
from synthwright.core.expression import parse_expression
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_table_units
from synthwright.core.verdict import MetricCategory
from synthwright.schemas.base import StrictModel
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.plan import Replace
from synthwright.schemas.preprocessing import PreprocessingStep
from synthwright.schemas.record import Attempt, RunRecord
from synthwright.schemas.study import Study
from synthwright.schemas.table_study import list_table_studies
from synthwright.schemas.thresholds import ResolvedThreshold
from synthwright.workspace.drift import DatasetProfile
from synthwright.workspace.formats import PROFILE_FILE, read_document
from synthwright.workspace.serialization import load_candidate

# Dropping a column may unlink a few duplicated rows, which loosens nothing.
_MIN_UNIT_RATIO = 0.95

# With no column of the role, these metrics cover every column.
_METRICS_NARROWED_BY_ROLE = {
    Role.SENSITIVE: {"attribute_inference", "attribute_reconstruction"},
    Role.KEY: {"replicated_uniques", "singled_out", "expected_match_rate", "true_match_rate"},
}


class RiskCheck(StrictModel):
    """A blocking risk check that a verdict included."""

    metric: str
    columns: tuple[str, ...] = ()
    qualifiers: tuple[str, ...] = ()
    """The subgroup's condition, and the baseline unless it is the holdout."""

    def format_name(self) -> str:
        """The check's key in `LedgerEntry.risk_limits`."""
        return " ".join((self.metric, *self.columns, *self.qualifiers))


class ColumnCoverage(StrictModel):
    sources: tuple[str, ...]
    """The input columns that `gold.steps` computes this column from."""
    role: Role = Role.OTHER
    public: tuple[str, ...] = ()
    is_kept: bool = False


class RiskCoverage(StrictModel):
    attempt_number: int
    input_sha256: str
    checks: tuple[RiskCheck, ...]
    failed_metrics: tuple[str, ...]
    columns: dict[str, ColumnCoverage]
    declared_unit: str | None
    row_count: int
    unit_count: int | None
    """None if retention cleared the gold-standard dataset first."""
    has_holdout: bool
    is_partial: bool
    replace: Replace | None
    replaced_share: float | None
    """The fraction of rows that `replace` selected, if the candidate is still stored."""
    public_tables: tuple[str, ...] = ()

    def list_columns(self, role: Role) -> list[str]:
        return [name for name, column in self.columns.items() if column.role is role]


def compute_risk_limits(study: Study) -> dict[str, float]:
    """Map the name of each blocking risk check of `study` to its limit. Larger is looser."""
    limits: dict[str, float] = {}
    for limit, check in _list_risk_checks(study):
        name = check.format_name()
        upper_bound = -limit.limit if METRICS[limit.metric].at_least else limit.limit
        limits[name] = min(upper_bound, limits.get(name, math.inf))
    return limits | {"confidence": -study.thresholds.confidence}


def compute_coverage(
    run_directory: Path, record: RunRecord, study: Study, gold: Table | Dataset | None
) -> RiskCoverage | None:
    """The coverage of the chosen attempt, or else of the first. None if nothing was measured.

    `gold` is None once retention has cleared it. The profile then names the columns.
    """
    if record.preparation is None or not record.attempts:
        return None
    attempt = record.get_attempt(record.chosen or 1)
    # Among related tables, a check's name starts with its table.
    applied_names = {
        name for c in attempt.verdict.checks for name in (c.name, c.name.partition(": ")[2])
    }
    verdicts = [
        v
        for candidate_attempt in record.attempts
        for v in (candidate_attempt.verdict, candidate_attempt.sealed_verdict)
        if v
    ]
    return RiskCoverage(
        attempt_number=attempt.number,
        input_sha256=record.preparation.input_sha256,
        checks=tuple(c for limit, c in _list_risk_checks(study) if limit.name in applied_names),
        failed_metrics=tuple(sorted({c.measurement.metric for v in verdicts for c in v.failures})),
        columns=_describe_columns(run_directory, study, gold, attempt.provenance.kept),
        declared_unit=study.dataset_schema.unit_table
        if study.tables
        else " and ".join(sorted(study.unit_columns)) or None,
        row_count=record.preparation.rows_kept,
        unit_count=None if gold is None else count_table_units(get_unit_table(gold)),
        has_holdout=attempt.provenance.training_rows < record.preparation.rows_kept
        or attempt.verdict.refit_count > 0,
        is_partial=attempt.provenance.is_partial,
        replace=attempt.revision.plan.replace,
        replaced_share=_compute_replaced_fraction(run_directory, attempt),
        public_tables=tuple(name for name, table in study.tables.items() if table.public),
    )


def translate_limits(
    limits: Mapping[str, float], before: RiskCoverage, after: RiskCoverage
) -> Iterator[tuple[str, float]]:
    """The `limits` of `before`, with each check's `columns` as `after` has renamed or dropped."""
    checks = {check.format_name(): check for check in before.checks}
    for name, limit in limits.items():
        if name not in checks:
            yield name, limit
        elif check := _translate_check(checks[name], before, after):
            yield check.format_name(), limit


def find_narrowings(before: RiskCoverage, after: RiskCoverage) -> list[str]:
    """One phrase for each thing that the risk checks covered in `before` and not in `after`.

    A column that `after` does not release needs no coverage, so dropping one is no narrowing.
    """
    narrowings = [
        *_find_column_narrowings(before, after),
        *_find_row_narrowings(before, after),
        *(
            f"table {n!r} is now public"
            for n in after.public_tables
            if n not in before.public_tables
        ),
    ]
    if names := sorted(set(_find_lost_checks(before, after, is_narrowed=bool(narrowings)))):
        narrowings.append(f"these checks no longer apply: {', '.join(names)}")
    return list(dict.fromkeys(narrowings))


def _list_risk_checks(study: Study) -> Iterator[tuple[ResolvedThreshold, RiskCheck]]:
    for limit in study.thresholds.resolve_limits():
        if limit.blocking and METRICS[limit.metric].concern is MetricCategory.RISK:
            subgroup = study.thresholds.subgroups.get(limit.subgroup or "", limit.subgroup)
            baseline = "against training rows" if limit.baseline == "training" else None
            qualifiers = tuple(filter(None, (subgroup, baseline)))
            check = RiskCheck(metric=limit.metric, columns=limit.columns, qualifiers=qualifiers)
            yield limit, check


def _describe_columns(
    run_directory: Path, study: Study, gold: Table | Dataset | None, kept_names: Sequence[str]
) -> dict[str, ColumnCoverage]:
    sources: dict[str, tuple[str, ...]] = {}
    specs: dict[str, ColumnSpec] = {}
    for table_name, table_study in list_table_studies(study).items():
        for name, origins in _trace_sources(table_study.gold.steps).items():
            sources[qualify_name(table_name, name)] = tuple(
                qualify_name(table_name, origin) for origin in origins
            )
        own_specs = dict(table_study.columns)
        for step in table_study.gold.steps:  # A column may be declared under its old name.
            renames = (step.rename or {}).items()
            own_specs = {
                new: own_specs[old] for old, new in renames if old in own_specs
            } | own_specs
        specs |= {qualify_name(table_name, name): spec for name, spec in own_specs.items()}
    declarations: dict[str, tuple[Role | None, tuple[str, ...]]] = {}
    if gold is not None:
        declarations = {column.name: (column.role, column.public) for column in gold.columns}
    elif (run_directory / PROFILE_FILE).exists():
        for name in read_document(run_directory / PROFILE_FILE, DatasetProfile).columns:
            spec = specs.get(name, ColumnSpec())
            declarations[name] = (spec.role, spec.public)
    declared_public = {value for spec in specs.values() for value in spec.public}
    return {
        name: ColumnCoverage(
            sources=sources.get(name, (name,)),
            role=role or Role.OTHER,
            # Only values that the study itself declares may reach the ledger.
            public=tuple(value for value in public if value in declared_public),
            is_kept=name in kept_names,
        )
        for name, (role, public) in declarations.items()
    }


def _trace_sources(steps: Sequence[PreprocessingStep]) -> dict[str, tuple[str, ...]]:
    """For each column that `steps` renames or computes, the input columns behind it."""
    sources: dict[str, tuple[str, ...]] = {}

    def resolve_sources(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted({source for name in names for source in sources.get(name, (name,))}))

    for step in steps:
        sources |= {new: resolve_sources([old]) for old, new in (step.rename or {}).items()}
        if (recoding := step.recode or step.band) and recoding.into:
            sources[recoding.into] = resolve_sources([recoding.column])
        formulas = step.aggregate.columns if step.aggregate else step.derive or {}
        for name, formula in formulas.items():
            sources[name] = resolve_sources(_list_formula_columns(formula, step))
    return sources


def _list_formula_columns(formula: str, step: PreprocessingStep) -> tuple[str, ...]:
    if step.aggregate:  # `mean(grade)` or `count()`: only the argument is an expression.
        formula = formula.partition("(")[2].rpartition(")")[0]
    return parse_expression(formula).columns if formula.strip() else ()


def _compute_replaced_fraction(run_directory: Path, attempt: Attempt) -> float | None:
    directory = run_directory / "confidential" / f"attempt_{attempt.number}"
    if not (attempt.provenance.some_rows_kept and (directory / "provenance.json").exists()):
        return None
    candidate = load_candidate(directory)
    masks = [
        m for m in (candidate.replaced, *candidate.replaced_by_table.values()) if m is not None
    ]
    return min((float(mask.mean()) for mask in masks), default=None)


def _find_successors(name: str, before: RiskCoverage, after: RiskCoverage) -> list[str]:
    """The columns of `after` that hold what the column `name` held in `before`."""
    sources = set(before.columns[name].sources)
    related_names = [n for n, column in after.columns.items() if sources & set(column.sources)]
    if name in related_names:
        return [name]
    changed_names = [
        other
        for other in related_names
        if other not in before.columns
        or before.columns[other].sources != after.columns[other].sources
    ]
    return changed_names or ([name] if name in after.columns else [])


def _translate_check(
    check: RiskCheck, before: RiskCoverage, after: RiskCoverage
) -> RiskCheck | None:
    """`check` with the column names of `after`, or None if all its columns were dropped."""
    if not check.columns or not set(check.columns) <= before.columns.keys():
        return check
    names = (new for old in check.columns for new in _find_successors(old, before, after))
    columns = tuple(dict.fromkeys(names))
    return check.model_copy(update={"columns": columns}) if columns else None


def _find_column_narrowings(before: RiskCoverage, after: RiskCoverage) -> Iterator[str]:
    matched_names = set()
    for old_name, old in before.columns.items():
        successors = _find_successors(old_name, before, after)
        matched_names.update(successors)
        for name in successors:
            new = after.columns[name]
            if old.role in _METRICS_NARROWED_BY_ROLE and new.role is not old.role:
                yield f"column {name!r} no longer has `role: {old.role}`"
            if new.role is Role.WEIGHT and old.role is not Role.WEIGHT:
                yield f"column {name!r} now has `role: weight`, which the attacks leave out"
            if set(new.public) - set(old.public):
                yield f"column {name!r} has more `public` values"
            if new.is_kept and not old.is_kept:
                yield f"column {name!r} is now in `synthesis.keep`"
    # In another input file, a new column may be an old one under another header.
    may_be_renamed = before.input_sha256 != after.input_sha256 and any(
        name not in matched_names for name in after.columns
    )
    for role, metrics in _METRICS_NARROWED_BY_ROLE.items():
        old_count, new_count = len(before.list_columns(role)), len(after.list_columns(role))
        if may_be_renamed and new_count < old_count:
            yield f"the input has new columns, and fewer columns have `role: {role}`"
        if new_count and not old_count:
            for metric in sorted(metrics & set(before.failed_metrics)):
                yield f"{metric} now covers only the columns with `role: {role}`"


def _find_row_narrowings(before: RiskCoverage, after: RiskCoverage) -> Iterator[str]:
    if before.has_holdout and not after.has_holdout:
        yield "there is no longer a holdout"
    old_count, new_count = before.unit_count, after.unit_count
    if before.declared_unit and not after.declared_unit:
        yield f"{before.declared_unit!r} is no longer declared as the privacy unit"
    elif old_count and new_count and before.row_count == after.row_count:
        if new_count * _MIN_UNIT_RATIO > old_count:
            yield "rows that were one privacy unit are now several"
    elif before.declared_unit and after.declared_unit != before.declared_unit:
        yield f"the privacy unit is no longer {before.declared_unit!r}"
    elif (
        old_count
        and old_count < _MIN_UNIT_RATIO * before.row_count
        and new_count == after.row_count
    ):
        yield "rows are no longer grouped into privacy units"
    if after.replace and after.replace != before.replace:
        old_fraction = before.replaced_share if before.replace else 1.0
        if old_fraction is None or (after.replaced_share or 0) < old_fraction:
            yield "`synthesis.replace` releases more rows as they are"


def _find_lost_checks(
    before: RiskCoverage, after: RiskCoverage, *, is_narrowed: bool
) -> Iterator[str]:
    for old_check in before.checks:
        check, metric = _translate_check(old_check, before, after), METRICS[old_check.metric]
        if check is None or check in after.checks:
            continue
        # These stop applying under legitimate remedies too: full synthesis, or dropped columns.
        is_inapplicable = (
            (metric.synthesis == "partial" and not after.is_partial)
            or (metric.needs_roles and not is_narrowed)
            or (
                check.metric in _METRICS_NARROWED_BY_ROLE[Role.SENSITIVE] and len(after.columns) < 2
            )
        )
        if not is_inapplicable:
            yield check.format_name()
