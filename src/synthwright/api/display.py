"""How an evaluation and a fitted synthesizer look in Jupyter. Neither shows a cell."""

from synthwright.api.model import FittedModel, list_notices
from synthwright.core.candidate import Provenance
from synthwright.core.check_table import format_cells, sort_worst_first
from synthwright.core.dataset import list_private_tables, qualify_name
from synthwright.core.verdict import EvaluationResult
from synthwright.release.decision_summary import summarize_evaluation
from synthwright.release.rendering import render_template
from synthwright.schemas.study import Study


def render_evaluation(verdict: EvaluationResult) -> str:
    """Return HTML with the verdict, and each check with its meaning, worst first."""
    return render_template(
        "notebook/evaluation.html.j2",
        summary=summarize_evaluation(verdict),
        checks=sort_worst_first(verdict.checks),
        notices=list(filter(None, verdict.notices)),
        format_cells=format_cells,
    )


def render_synthesizer(study: Study, model: FittedModel, provenance: Provenance) -> str:
    """Return HTML with the settings, each column's method, and the warnings."""
    columns = {
        qualify_name(table_name, column.name) if table_name else column.name: column
        for table_name, table in list_private_tables(model.pipeline.training).items()
        for column in table.columns
    }
    return render_template(
        "notebook/synthesizer.html.j2",
        settings=summarize_settings(study),
        provenance=provenance,
        columns=columns,
        rules=study.rules,
        notices=list_notices(model.preparation, provenance),
    )


def summarize_settings(study: Study) -> dict[str, object]:
    """Return the settings that say most about a synthesizer, by their keys."""
    if privacy := study.differential_privacy:
        return {"epsilon": privacy.epsilon, "delta": privacy.delta}
    return {"method": study.synthesis.method, "protection": study.synthesis.protection}
