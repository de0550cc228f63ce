"""Analyses of real tables, as formulas. They share no code with the product's own battery."""

import numpy as np
import pandas as pd
from formulaic import model_matrix

KINDS = ("main effects", "squares", "interactions", "subgroup means", "subgroup slopes")
MINCER = "education + experience + I(experience**2)"
HUMAN_CAPITAL = "education_num + age + I(age**2)"

# Formulas on all rows; columns whose groups are the subgroups; and the formulas in each subgroup.
ANALYSES = {
    "cps1988": (
        [
            f"log(wage) ~ {MINCER} + ethnicity + smsa + region + parttime",
            f"log(wage) ~ {MINCER} + I(education**2) + education:experience",
            f"log(wage) ~ {MINCER} + ethnicity * (education + experience) + smsa * region",
            f"log(wage) ~ {MINCER} + parttime * (education + experience) + region * education",
            f"wage ~ {MINCER} + smsa * education + ethnicity * parttime",
            f"I(parttime == 'yes') ~ {MINCER} + ethnicity * smsa",
            "education ~ experience + I(experience**2) + region * ethnicity",
        ],
        [["ethnicity"], ["parttime"], ["region", "smsa"], ["experience > 25", "education > 12"]],
        ["wage ~ 1", "I(wage > 800) ~ 1", "log(wage) ~ education + experience"],
    ),
    "adult": (
        [
            f"I(income == '>50K') ~ {HUMAN_CAPITAL} + sex + race + hours_per_week + relationship",
            f"I(income == '>50K') ~ {HUMAN_CAPITAL} + I(education_num**2) + "
            "sex * (age + education_num)",
            "I(income == '>50K') ~ hours_per_week * education_num + I(hours_per_week**2)",
            f"hours_per_week ~ {HUMAN_CAPITAL} + sex * (age + education_num + income) + race",
            "hours_per_week ~ age + I(age**2) + sex * I(marital_status == 'Never-married')",
            "education_num ~ age + I(age**2) + sex * race + income * age",
            f"I(capital_gain > 0) ~ {HUMAN_CAPITAL} + sex * income",
        ],
        [["sex", "income"], ["race == 'Black'", "sex"], ["age > 50", "education_num > 12"]],
        ["hours_per_week ~ 1", "capital_gain ~ 1", "hours_per_week ~ age + education_num"],
    ),
    "diamonds": (
        [
            "log(price) ~ log(carat) + I(log(carat)**2) + cut + color + clarity",
            "log(price) ~ log(carat) * color + depth + I(depth**2) + table + I(table**2)",
            "price ~ carat * cut + I(carat**2)",
            "depth ~ table * I(cut == 'Ideal') + I(table**2) + carat",
        ],
        [["cut"], ["color", "carat > 1"]],
        ["price ~ 1", "I(depth > 62) ~ 1", "log(price) ~ log(carat) + table"],
    ),
}  # fmt: skip


def estimate_terms(name, frame):
    """Each term's kind, least-squares estimate and sandwich variance in `frame`."""
    formulas, groupings, subgroup_formulas = ANALYSES[name]
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("str"), "category"))
    weights, rows = np.asarray(frame.get("weight", np.ones(len(frame)))), {}
    for formula in formulas:
        response, design = build_matrices(formula, frame)
        for term, *fit in list(fit_least_squares(response, design, weights))[1:]:
            kind = KINDS[1 if "**" in term.replace(" ", "") else 2 if ":" in term else 0]
            rows[f"{formula} | {term}"] = kind, *fit
    for formula in subgroup_formulas:
        response, design = build_matrices(formula, frame)
        is_mean = design.shape[1] == 1
        for grouping in groupings:
            keys = [frame[text] if text in frame else frame.eval(text) for text in grouping]
            for key, indices in frame.groupby(keys).indices.items():
                fits = list(
                    fit_least_squares(response[indices], design.iloc[indices], weights[indices])
                )
                for term, *fit in fits[not is_mean :]:
                    rows[f"{formula} | {grouping} {key} | {term}"] = KINDS[4 - is_mean], *fit
    return pd.DataFrame.from_dict(rows, "index", columns=["kind", "estimate", "variance"])


def build_matrices(formula, frame):
    response, design = model_matrix(formula, frame)
    return response.to_numpy(float)[:, -1], pd.DataFrame(design)


def fit_least_squares(response, design, weights):
    matrix = design.to_numpy(float)
    weighted = matrix.T * weights
    influence = np.linalg.pinv(weighted @ matrix, 1e-14, hermitian=True) @ weighted
    estimates = influence @ response
    variances = influence**2 @ (response - matrix @ estimates) ** 2
    return zip(design.columns, estimates, variances, strict=True)
