"""The registry of synthesis methods, keyed by the method name in a study."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from synthwright.schemas.plan import Priors
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.methods import targets
from synthwright.synthesis.methods.base import SynthesisMethod
from synthwright.synthesis.methods.boosted import fit_boosted
from synthwright.synthesis.methods.cart import fit_cart
from synthwright.synthesis.methods.contingency_table import fit_lookup, fit_table
from synthwright.synthesis.methods.distribution import fit_distribution
from synthwright.synthesis.methods.forest import fit_forest
from synthwright.synthesis.methods.glm import fit_multinomial, fit_ordinal
from synthwright.synthesis.methods.linear import fit_rank_normal
from synthwright.synthesis.methods.two_part import (
    AMOUNT_FIT_FUNCTIONS,
    add_missingness_model,
    fit_two_part,
)

PARAMETRIC = "parametric"  # Resolved for each column by `select_parametric_method`.
DERIVED, NESTED, MAPPED = "derived", "nested", "mapped"
LOOKUP = SynthesisMethod(fit_lookup)  # Samples nested and mapped columns.
TWO_PART_ZERO_FRACTION = 0.1

_FEW_VALUES_DESCRIPTION = f"at most {targets.MAX_CLASSES} values"
_NUMERIC_DESCRIPTION = "numbers or dates"
_TABLE_KEYS = ("count_noise", "priors.concentration")
_PRIOR_KEYS = tuple(f"priors.{key}" for key in Priors.model_fields if key != "concentration")
_AMOUNT_KEYS = ("extrapolate", *_PRIOR_KEYS)
_define_verified = partial(SynthesisMethod, has_combining_rule=True)
_define_regression = partial(
    _define_verified, libraries=("sklearn.linear_model",), option_keys=_PRIOR_KEYS
)
_define_amount_regression = partial(_define_regression, option_keys=_AMOUNT_KEYS)
_define_tree_method = partial(
    _define_verified, option_keys=("min_leaf_values",), has_leaves=True, is_nonparametric=True
)

METHODS: Mapping[str, SynthesisMethod] = {
    "boosted": _define_verified(
        fit_boosted,
        has_posterior=False,
        option_keys=("min_leaf", "protection"),
        is_nonparametric=True,
    ),
    "cart": _define_tree_method(fit_cart),
    "forest": _define_tree_method(
        fit_forest,
        targets.is_number_or_has_few_values,
        f"numbers, dates or {_FEW_VALUES_DESCRIPTION}",
        option_keys=("min_leaf_values", "trees"),
    ),
    "marginal": _define_verified(fit_table, uses_predictors=False, option_keys=_TABLE_KEYS),
    "table": _define_verified(fit_table, option_keys=("min_leaf", *_TABLE_KEYS)),
    "distribution": _define_regression(
        add_missingness_model(fit_distribution),
        targets.is_number,
        _NUMERIC_DESCRIPTION,
        has_posterior=False,
        uses_predictors=False,
        option_keys=("distribution", *_AMOUNT_KEYS),
    ),
    "normal": _define_amount_regression(
        add_missingness_model(AMOUNT_FIT_FUNCTIONS["normal"]),
        targets.is_number,
        _NUMERIC_DESCRIPTION,
    ),
    "lognormal": _define_amount_regression(
        add_missingness_model(AMOUNT_FIT_FUNCTIONS["lognormal"]),
        targets.is_positive,
        "positive numbers",
    ),
    "rank_normal": _define_regression(
        add_missingness_model(fit_rank_normal), targets.is_number, _NUMERIC_DESCRIPTION
    ),
    "pmm": _define_regression(
        add_missingness_model(AMOUNT_FIT_FUNCTIONS["pmm"]),
        targets.is_number,
        _NUMERIC_DESCRIPTION,
        has_leaves=True,
    ),
    "count": _define_amount_regression(
        add_missingness_model(AMOUNT_FIT_FUNCTIONS["count"]),
        targets.is_count,
        "whole numbers from zero up",
    ),
    "two_part": _define_regression(
        fit_two_part,
        targets.is_number,
        _NUMERIC_DESCRIPTION,
        option_keys=("nonzero", *_AMOUNT_KEYS),
    ),
    "logistic": _define_regression(fit_multinomial, targets.has_two_values, "two values"),
    "multinomial": _define_regression(
        fit_multinomial, targets.has_few_values, _FEW_VALUES_DESCRIPTION
    ),
    "ordinal": _define_regression(
        add_missingness_model(fit_ordinal),
        targets.has_few_ordered_values,
        f"{_FEW_VALUES_DESCRIPTION}, declared as ordered",
    ),
    "copula": _define_regression(add_missingness_model(partial(fit_rank_normal, copula=True))),
}


def select_parametric_method(target: EncodedColumn) -> str:
    """Return the name of the method that `parametric` resolves to for `target`."""
    if targets.has_two_values(target):
        return "logistic"
    if target.numbers is not None:
        zero_count, present_count = np.sum(target.numbers == 0), np.sum(~np.isnan(target.numbers))
        return "two_part" if zero_count > TWO_PART_ZERO_FRACTION * present_count else "rank_normal"
    return next(
        name for name in ("ordinal", "multinomial", "cart") if METHODS[name].supports_target(target)
    )
