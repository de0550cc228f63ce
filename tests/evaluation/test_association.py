import numpy as np

from synthwright.evaluation.utility.correlation import compute_cramers_v, drop_sparse_levels

INDEPENDENT = np.array([[500.0, 500, 0], [500, 500, 0], [0, 0, 0]])


def add_linked_level(row_count):
    return INDEPENDENT + np.diag([0, 0, row_count])


def test_drop_sparse_levels_with_redrawn_rare_level_leaves_no_association():
    real = add_linked_level(2)
    assert compute_cramers_v(real, real.sum()) > 0.5
    tables = drop_sparse_levels([real, INDEPENDENT], real.sum())
    assert [compute_cramers_v(table, table.sum()) for table in tables] == [0, 0]


def test_drop_sparse_levels_with_level_common_in_either_table_keeps_it():
    for tables in ([add_linked_level(50), INDEPENDENT], [INDEPENDENT, add_linked_level(50)]):
        assert [table.shape for table in drop_sparse_levels(tables, 2000)] == [(3, 3)] * 2
