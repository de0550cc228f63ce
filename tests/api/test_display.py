"""An evaluation's plots, and the HTML of an evaluation and a synthesizer."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from markupsafe import escape

import synthwright
from support.datasets import generate_people
from synthwright.core.errors import StudyError

MARKUP_NAME = r"<b>$\oops$"
RARE_LABEL = "one person"


@pytest.fixture(scope="module")
def people():
    data = generate_people(600).rename(columns={"works": MARKUP_NAME})
    data.loc[0, ["region", "height"]] = RARE_LABEL, 999
    return data


@pytest.fixture(scope="module")
def evaluation(people):
    """Of a file in which everybody is 10 cm taller, and `sex` is shuffled."""
    synthetic = people[1:].assign(height=people["height"] + 10, sex=np.roll(people["sex"][1:], 1))
    regression = {"response": "height", "predictors": ["age", "region"]}
    return synthwright.evaluate(
        people,
        synthetic.sample(frac=1, random_state=0),
        use_cases={"name": "<i>use</i>", "regressions": [regression]},
        everything=False,
    )


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def list_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_plot_column_category_draws_shares_without_rare_label(people, evaluation):
    ax = evaluation.plot_column("region")
    shares = dict(zip(list_labels(ax), ax.containers[0].datavalues, strict=True))
    assert shares["north"] == pytest.approx((people["region"] == "north").mean())
    assert RARE_LABEL not in shares


def test_plot_column_number_draws_shift_without_rare_extreme(evaluation):
    ax = plt.subplot()
    assert evaluation.plot_column("height", ax=ax) is ax
    real, synthetic = (patch.get_data() for patch in ax.patches)
    assert (synthetic.values - real.values) @ real.edges[:-1] == pytest.approx(10, abs=2)
    assert real.edges[-1] < 250


def test_plot_pair_with_markup_and_date_renders_and_hides_small_cells(evaluation):
    real, _ = evaluation.plot_pair("interviewed", MARKUP_NAME)
    real.figure.savefig(io.BytesIO(), dpi=30)
    cells = evaluation.plot_pair("age", "height")[0].images[0].get_array()
    assert cells.min() >= 5 / 600


def test_plot_associations_with_shuffled_column_shows_lost_association(evaluation):
    axes = evaluation.plot_associations(["sex", "height"])
    real, synthetic, difference = (ax.images[0].get_array()[0, 0] for ax in axes)
    assert real > 0.4 > 0.15 > synthetic
    assert difference == pytest.approx(synthetic - real)


@pytest.mark.parametrize("formula", [None, "height ~ age + region + log(age + 1)"])
def test_plot_regression_with_shifted_response_moves_only_intercept(evaluation, formula):
    ax = evaluation.plot_regression(formula)
    differences = dict(zip(list_labels(ax), ax.containers[1][0].get_xdata(), strict=True))
    assert differences["intercept"] > 0.3
    assert {"age", "region: north"} < differences.keys()
    assert ("log(age + 1)" in differences) == bool(formula)


def test_plot_tradeoff_draws_one_labelled_point_each(evaluation):
    ax = synthwright.plot_tradeoff({"_first": evaluation, 0.5: evaluation})
    labels = [text.get_text().strip() for text in ax.get_legend().get_texts()]
    assert labels[1:] == ["_first: failed", "0.5: failed"]
    assert ax.lines[0].get_xdata()[0] > 1


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda e: e.plot_column("hieght"), "Did you mean 'height'"),
        (lambda e: e.plot_column("age", table="people"), "`table` takes no value"),
        (lambda e: e.plot_pair("age", "sex", ax=plt.subplot()), "takes 2 axes"),
        (lambda e: e.plot_associations(["age"]), "at least two"),
        (lambda e: e.plot_regression("height"), "Give a formula"),
        (lambda e: e.plot_regression("height ~ agee"), "no column 'agee'"),
    ],
)
def test_plot_invalid_argument_raises_with_cause(evaluation, plot, message):
    with pytest.raises(StudyError, match=message):
        plot(evaluation)


def test_repr_html_evaluation_explains_each_check_and_escapes_text(evaluation):
    html = evaluation._repr_html_()
    assert all(escape(check.explanation) in html for check in evaluation.verdict.checks)
    assert "&lt;i&gt;use" in html
    assert "<i>" not in html and MARKUP_NAME not in html


def test_repr_html_synthesizer_lists_columns_and_escapes_text(people):
    synthesizer = synthwright.fit(people, method="cart", keys="age")
    html = synthesizer._repr_html_()
    assert all(text in html for text in (escape(MARKUP_NAME), ">key<", ">cart<", "600 rows"))
    assert MARKUP_NAME not in html and RARE_LABEL not in html
    assert "confidential" in repr(synthesizer)
