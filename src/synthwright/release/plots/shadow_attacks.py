"""The ROC curves of an audit's attacks, on a logarithmic false-positive axis."""

from collections.abc import Sequence
from math import log10

from markupsafe import Markup

from synthwright.audit.report import FALSE_POSITIVE_RATE, AttackResult
from synthwright.release.plots.chart import BLUE, GREY, MUTED_COLOUR, TEXT_COLOUR, Chart

_LINE_STYLES = ((BLUE, "none"), ("#c25e00", "7 3"), ("#6b4fa3", "2 2"), (TEXT_COLOUR, "9 3 2 3"))
_X_TICKS, _Y_TICKS = (0.003, 0.01, 0.03, 0.1, 0.3, 1), (0, 0.25, 0.5, 0.75, 1)
_LEGEND_ROW_HEIGHT = 16


def plot_shadow_attacks(title: str, attacks: Sequence[AttackResult]) -> Markup:
    """Plot the curves of at most four `attacks`, with a legend below the axes."""
    rates = [rate for rate, _ in attacks[0].curve]
    chart = Chart(title, (460, 356), (log10(rates[0]), 0), (0, 1), (56, 10, 18, 128))
    chart.draw_x_axis("Outsiders wrongly accused", [(log10(x), f"{100 * x:g}%") for x in _X_TICKS])
    chart.draw_y_axis("Members found", [(y, f"{y:.0%}") for y in _Y_TICKS])
    chart.draw_line([(log10(FALSE_POSITIVE_RATE), y) for y in (0, 1)], GREY)
    series = [
        *(
            (attack.group.description, attack.curve, *style)
            for attack, style in zip(attacks, _LINE_STYLES, strict=False)
        ),
        ("Guessing", tuple(zip(rates, rates, strict=True)), MUTED_COLOUR, "1 4"),
    ]
    for index, (label, curve, colour, dashes) in enumerate(series):
        chart.draw_line([(log10(x), y) for x, y in curve], colour, 2, stroke_dasharray=dashes)
        y = chart.bottom + 54 + index * _LEGEND_ROW_HEIGHT
        chart.add_element(
            "path", d=f"M{chart.left} {y}h26", stroke=colour, stroke_width=2,
            stroke_dasharray=dashes,
        )  # fmt: skip
        chart.add_element("text", label, x=chart.left + 34, y=y + 4, fill=TEXT_COLOUR)
    return chart.to_svg()
