"""What the study asks of the measurements. It is built from public inputs alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from pydantic import TypeAdapter

from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.domain import Domain
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.expression import Expression, parse_expression
from synthwright.core.expression.syntax import Call, Constant, Name, walk_tree
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import (
    Analysis,
    CrossTable,
    Regression,
    Statistic,
    UseCase,
    list_referenced_columns,
)
from synthwright.synthesis.dummy.generation import format_domain_rules, sort_formulas

type Thresholds = tuple[tuple[float, bool], ...]

_MAX_TARGET_COLUMNS = 6
_MAX_MOMENT_ANALYSES = 60
_PREDICTOR_PAIR_IMPORTANCE = 0.3
# By operator, with the column on its left: whether the constant is in the bin below each edge.
_EDGE_SIDES: dict[str, tuple[bool, ...]] = {
    "<": (False,),
    ">=": (False,),
    "<=": (True,),
    ">": (True,),
}
_EDGE_SIDES |= dict.fromkeys(("==", "!=", "in"), (False, True))


@dataclass(frozen=True)
class Target:
    """A marginal that a use case depends on."""

    columns: tuple[str, ...]
    importance: float


@dataclass(frozen=True)
class Workload:
    """`formulas` compute the derived columns, which are not measured, in dependency order.

    `rules` are those of the domain and the bounds of the derived columns. `thresholds` are the
    constants that a number is compared with, as `NumberGrid.from_column` takes them.

    `targets` steer the selection of marginals. `tables` and `moments` are measured directly: the
    use cases' tables, if there are few, and a use case for each statistic or regression.
    """

    targets: tuple[Target, ...] = ()
    formulas: dict[str, str] = field(default_factory=dict)
    rules: tuple[str, ...] = ()
    thresholds: dict[str, Thresholds] = field(default_factory=dict)
    tables: tuple[tuple[str, ...], ...] = ()
    moments: tuple[UseCase, ...] = ()

    @property
    def analysis_count(self) -> int:
        """The number of analyses that are measured directly."""
        return len(self.tables) + len(self.moments)

    def to_json(self) -> str:
        """The same text for the same workload."""
        return TypeAdapter(Workload).dump_json(self).decode()

    def list_measured_columns(self, domain: Domain) -> list[Column]:
        """The columns of `domain` that are not derived."""
        return [column for column in domain.columns if column.name not in self.formulas]


def build_workload(study: Study, domain: Domain) -> Workload:
    """The workload of the use cases, rules and derived columns of `study`.

    Raises `StudyError` if one of them names a column that `domain` lacks.
    """
    formulas = sort_formulas(study, list(domain.names))
    for name, formula in formulas.items():
        _check_columns(formula.columns, domain, f"The formula of {name}")
    for rule in domain.rules:
        _check_columns(parse_expression(rule).columns, domain, f"The rule `{rule}`")
    if formulas.keys() >= set(domain.names):
        raise StudyError("Every column has a formula, so there is nothing to measure.")
    rules = [*domain.rules]
    for name in formulas:
        rules += format_domain_rules(name, study.columns[name])
    importances: dict[tuple[str, ...], float] = defaultdict(float)
    tables: list[tuple[str, ...]] = []
    moments: list[UseCase] = []
    texts = [*domain.rules, *(formula.text for formula in formulas.values())]
    for use_case in study.use_cases:
        _check_columns(use_case.columns, domain, f"The use case {use_case.name!r}")
        texts += [use_case.where] if use_case.where else []
        for analysis in use_case.analyses:
            texts += analysis.expressions
            moments += list_moments(use_case, analysis)
            for target in list_targets(use_case, analysis, domain, formulas):
                importances[target.columns] += target.importance
                tables += [target.columns] if isinstance(analysis, CrossTable) else []
    tables = sorted(set(tables))
    return Workload(
        tuple(Target(*each) for each in sorted(importances.items())),
        {name: formula.text for name, formula in formulas.items()},
        tuple(rules),
        _find_thresholds(texts, domain),
        tuple(tables) if len(tables) <= len(domain.columns) else (),
        tuple(moments[:_MAX_MOMENT_ANALYSES]),
    )


def list_moments(use_case: UseCase, analysis: Analysis) -> list[UseCase]:
    """`analysis` alone, if it has estimating equations, with only the keys that they read."""
    if isinstance(analysis, Statistic):
        statistic = Statistic(**analysis.model_dump(exclude={"tolerance"}))
        return [UseCase(name="statistic", where=use_case.where, statistics=(statistic,))]
    if isinstance(analysis, Regression):
        regression = Regression(**analysis.model_dump(include={"response", "predictors", "family"}))
        return [UseCase(name="regression", where=use_case.where, regressions=(regression,))]
    return []


def list_targets(
    use_case: UseCase, analysis: Analysis, domain: Domain, formulas: Mapping[str, Expression]
) -> list[Target]:
    """The marginals of measured columns that `analysis` depends on. Their importances sum to 1."""
    if isinstance(analysis, Statistic | CrossTable) or len(analysis.needs) <= 2:
        parts = [(analysis.needs, 1.0)]
    else:
        response_count = 2 if hasattr(analysis, "event") else 1
        response = list_referenced_columns(*analysis.expressions[:response_count])
        terms = [list_referenced_columns(text) for text in analysis.expressions[response_count:]]
        terms += [(name,) for name in getattr(analysis, "by", ())]
        parts = [((*response, *term), 1.0) for term in terms]
        parts += [((*a, *b), _PREDICTOR_PAIR_IMPORTANCE) for a, b in combinations(terms, 2)]
    total = sum(importance for _, importance in parts)
    subgroup = list_referenced_columns(use_case.where)
    weights = [column.name for column in domain.columns if column.role is Role.WEIGHT]
    targets = []
    for names, importance in parts:
        inputs = dict.fromkeys(_list_inputs((*names, *subgroup, *weights), formulas))
        columns = sorted(list(inputs)[:_MAX_TARGET_COLUMNS], key=domain.names.index)
        targets += [Target(tuple(columns), importance / total)] if columns else []
    return targets


def _list_inputs(names: Sequence[str], formulas: Mapping[str, Expression]) -> Iterator[str]:
    for name in names:
        yield from _list_inputs(formulas[name].columns, formulas) if name in formulas else [name]


def _check_columns(names: Sequence[str], domain: Domain, subject: str) -> None:
    for name in names:
        if name not in domain.names:
            raise StudyError(
                f"{subject} needs {name!r}, which is not a released column."
                f"{format_suggestion(name, domain.names)} With differential_privacy, declare "
                "every column under `columns`."
            )


def _find_thresholds(texts: Sequence[str], domain: Domain) -> dict[str, Thresholds]:
    thresholds: dict[str, set[tuple[float, bool]]] = {}
    for node in (node for text in texts for node in walk_tree(parse_expression(text).tree)):
        if isinstance(node, Call) and node.operator in _EDGE_SIDES:
            for position, operand in enumerate(node.operands):
                if (
                    isinstance(operand, Name)
                    and domain.get_column(operand.name).kind is ColumnType.NUMBER
                ):
                    thresholds.setdefault(operand.name, set()).update(
                        (other.value, is_below != bool(position))
                        for other in node.operands
                        if isinstance(other, Constant) and isinstance(other.value, float)
                        for is_below in _EDGE_SIDES[node.operator]
                    )
    return {name: tuple(sorted(each)) for name, each in sorted(thresholds.items()) if each}
