"""Property test: each kind of column keeps its invariant through `init` and `synthesize`."""

import csv
import itertools

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from support.coded_columns import CODED_COLUMN_KINDS
from support.design_columns import DESIGN_COLUMN_KINDS
from support.related_columns import RELATED_COLUMN_KINDS
from support.time_columns import TIME_COLUMN_KINDS
from synthwright.cli.main import build_app

COMPANION_KINDS = TIME_COLUMN_KINDS | CODED_COLUMN_KINDS | RELATED_COLUMN_KINDS
COLUMN_KINDS = COMPANION_KINDS | DESIGN_COLUMN_KINDS
NAME_PARTS = ["q", "Var", "x_", "größe", "列", "col ", "K.", "r-", "поле", "(b)", "#"]


def generate_names(rng, count):
    """Distinct names that say nothing about their columns."""
    numbers = rng.choice(10_000, count, replace=False)
    return [f"{rng.choice(NAME_PARTS)}{number}" for number in numbers]


@pytest.mark.parametrize("kind", COLUMN_KINDS)
@given(seed=st.integers(1, 2**32))
@settings(
    max_examples=2,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
def test_commands_any_table_keeps_each_invariant(tmp_path, kind, seed):
    rng = np.random.default_rng([seed, *kind.encode()])
    kinds = [kind, *rng.choice(list(COMPANION_KINDS), 2, replace=False)]
    row_count = int(rng.integers(1500, 2500))
    generated = [COLUMN_KINDS[name](rng, row_count) for name in rng.permutation(kinds)]
    columns = [cells for group, _ in generated for cells in group]
    names = generate_names(rng, len(columns))
    data, study, output = (tmp_path / name for name in ("in.csv", "study.yaml", "out.csv"))
    with data.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([names, *zip(*columns, strict=True)])

    for arguments in (
        ["init", data, "-o", study, "--force"],
        ["synthesize", study, "-o", output, "--seed", seed],
    ):
        result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output

    with output.open(newline="", encoding="utf-8") as file:
        synthetic = {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}
    remaining_names = iter(names)
    for group, check_invariant in generated:
        group_names = itertools.islice(remaining_names, len(group))
        check_invariant([synthetic.get(name, []) for name in group_names])
