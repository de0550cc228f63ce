"""The known population of the coverage simulation, its samples, and the plans tried on them."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from synthwright.core.column import Column, ColumnType
from synthwright.core.table import Table
from synthwright.schemas.plan import Plan
from synthwright.synthesis.sequential.combining_rule_selection import MAX_VALID_SMOOTHING

ROWS = 1000
POPULATION = 4_000_000
CATEGORIES = ("group", "band", "flag", "grade", "choice", "school")


def generate_population(count, rng):
    group = (rng.random(count) < 0.4) * 1.0
    x = rng.normal(50 + 4 * group, 10).round(1)
    signal = 0.04 * (x - 50) + 0.4 * group
    normal = partial(rng.normal, 0, 1, count)
    utilities = np.outer(signal, [0, -0.5, 1]) + rng.gumbel(size=(count, 3))
    return {
        "group": group,
        "x": x,
        "band": np.digitize(x, [45, 58]) * 1.0,
        "y": (100 + 10 * (signal + normal())).round(1),
        "flag": (rng.random(count) < expit(signal - 0.5)) * 1.0,
        "amount": np.exp(5 + 0.5 * signal + 0.5 * normal()).round(1),
        "visits": rng.poisson(rng.gamma(4, np.exp(0.5 + 0.5 * signal) / 4)) * 1.0,
        "spent": (rng.random(count) < expit(signal)) * (100 + 10 * (signal + normal())).round(1),
        "grade": np.digitize(signal + rng.logistic(size=count), [-1, 0.3, 1.5]) * 1.0,
        "choice": utilities.argmax(axis=1) * 1.0,
        "school": 5 * group + rng.integers(0, 5, count),
    }


class Scenario(NamedTuple):
    """Each outcome's mean is estimated, and its slopes on the regressors."""

    plan: dict
    outcomes: tuple = ("y", "flag")
    regressors: tuple = ("group", "x")

    @property
    def columns(self):
        return self.regressors + self.outcomes


def build_single_method_scenario(method, outcome):
    """The method draws the kind of column that it is meant for."""
    columns = {outcome: {"method": method}}
    return Scenario({"method": "normal", "order": "file", "columns": columns}, (outcome,))


NESTED = {"method": "table", "columns": {"school": {"within": "group"}}}
SCENARIOS = {
    "cart": Scenario({"method": "cart"}),
    "copula": Scenario({"method": "copula"}),
    "normal": build_single_method_scenario("normal", "y"),
    "lognormal": build_single_method_scenario("lognormal", "amount"),
    "rank_normal": build_single_method_scenario("rank_normal", "amount"),
    "pmm": build_single_method_scenario("pmm", "y"),
    "two_part": build_single_method_scenario("two_part", "spent"),
    "count": build_single_method_scenario("count", "visits"),
    "logistic": build_single_method_scenario("logistic", "flag"),
    "ordinal": build_single_method_scenario("ordinal", "grade"),
    "multinomial": build_single_method_scenario("multinomial", "choice"),
    "table": Scenario({"method": "table"}, ("flag", "grade"), ("group", "band")),
    "nested": Scenario(NESTED, ("school",), ("group",)),
    "marginal": Scenario({"method": "marginal"}, ("amount",), ()),
    "distribution": Scenario({"method": "distribution"}, ("amount",), ()),
}
# Other settings of the same methods. They skip the posterior design, which costs the most.
VARIANTS = {
    "cart, smoothed": Scenario({"method": "cart", "smoothing": MAX_VALID_SMOOTHING}),
    "cart, in strata": Scenario({"method": "cart", "strata": ["group"]}),
    "cart, by row": Scenario({"method": "cart", "replace": {"where": "y > 110"}}),
}
SCENARIOS |= VARIANTS


class Design(NamedTuple):
    """One synthesis, and the rules that are tried on its first so many implicates."""

    plan: dict
    trials: tuple


DESIGNS = (
    Design({"implicates": 5}, (("simple", 1), ("simple", 5))),
    Design({"implicates": 20, "posterior": True}, (("proper", 1), ("proper", 5), ("full", 20))),
    Design({"implicates": 5}, (("simple", 1), ("simple", 5), ("partial", 2), ("partial", 5))),
)


def to_table(values, names):
    columns, rows = [], {}
    for name in names:
        if name in CATEGORIES:
            columns.append(Column(name, ColumnType.CATEGORY, ordered=name == "grade"))
            levels = pd.Index(map(str, range(10)), dtype="str")
            rows[name] = pd.Categorical.from_codes(values[name].astype(int), levels)
        else:
            columns.append(Column(name, ColumnType.NUMBER, decimals=0 if name == "visits" else 1))
            rows[name] = values[name]
    return Table(tuple(columns), pd.DataFrame(rows))


def to_values(table):
    def to_numbers(column):
        if isinstance(column, pd.Categorical):
            return np.array(list(column.categories), float)[column.codes]
        return np.asarray(column)

    return {name: to_numbers(column.array) for name, column in table.frame.items()}


def compute_estimates(values, scenario):
    """Means, then least-squares slopes, and their sandwich variances."""
    outcomes = np.column_stack([values[name] for name in scenario.outcomes])
    ones = np.ones(len(outcomes))

    def fit_regression(*regressors):
        design = np.column_stack([ones, *regressors])
        influence = np.linalg.solve(design.T @ design, design.T)
        slopes = influence @ outcomes
        return slopes, influence**2 @ (outcomes - design @ slopes) ** 2

    fits = fit_regression(), fit_regression(*(values[name] for name in scenario.regressors))
    return [np.append(mean, slopes[1:]) for mean, slopes in zip(*fits, strict=True)]


def build_plans(name):
    scenario = SCENARIOS[name]
    fitted, posterior, kept = DESIGNS
    designs = [] if "replace" in scenario.plan else [fitted]
    designs += [posterior] * (name not in VARIANTS) + [kept] * bool(scenario.regressors)
    for design in designs:
        keep = scenario.regressors if design is kept else ()
        yield Plan(**scenario.plan, **design.plan, keep=keep), design.trials


def compute_true_values(name):
    return compute_estimates(get_population(), SCENARIOS[name])[0]


@cache
def get_population():
    return generate_population(POPULATION, np.random.default_rng(0))
