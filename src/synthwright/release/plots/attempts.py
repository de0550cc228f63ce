"""The risk-utility plot of a run's attempts."""

from collections.abc import Sequence
from itertools import pairwise
from math import dist

from markupsafe import Markup

from synthwright.core.verdict import EvaluationResult, MetricCategory
from synthwright.release.plots.chart import GREEN, GREY, LIGHT_GREEN, RED, Chart, compute_ticks
from synthwright.schemas.record import Attempt

MAX_LIMIT_USAGE = 4.0  # A multiple of the limit. Higher values are clamped to it.
_MARKER_RADIUS = 10


def plot_attempts(attempts: Sequence[Attempt]) -> Markup:
    """Plot each of `attempts` by its highest limit usage for utility and for risk.

    The SVG contains only scores, so it is safe to show in Prefect.
    """
    points = [
        (
            compute_max_usage(a.verdict, MetricCategory.UTILITY),
            compute_max_usage(a.verdict, MetricCategory.RISK),
        )
        for a in attempts
    ]
    x_range, y_range = (
        (0, 1.15 * max([1.1, *(point[axis] for point in points)])) for axis in (0, 1)
    )
    chart = Chart("Attempts, by utility and risk", (480, 320), x_range, y_range, (58, 14, 18, 44))
    chart.draw_box((0, 1), (0, 1), LIGHT_GREEN)
    chart.draw_line([(0, 1), (1, 1), (1, 0)], GREEN, stroke_dasharray="4 3")
    chart.add_element("text", "passes", x=chart.left + 8, y=chart.to_pixel_y(1) + 15, fill=GREEN)
    chart.draw_x_axis(
        "Utility lost: the worst check, as a share of its limit", build_percent_labels(x_range)
    )
    chart.draw_y_axis(
        "Risk: the worst check, as a share of its limit", build_percent_labels(y_range)
    )
    for segment in pairwise(points):
        chart.draw_line(segment, GREY, 1.5)
    marker_centres: list[tuple[float, float]] = []
    for attempt, (utility, risk) in zip(attempts, points, strict=True):
        pixel_x, pixel_y = chart.to_pixel_x(utility), chart.to_pixel_y(risk)
        while any(dist((pixel_x, pixel_y), centre) < _MARKER_RADIUS for centre in marker_centres):
            pixel_x += _MARKER_RADIUS  # Offset, so that no marker covers another's number.
        marker_centres.append((pixel_x, pixel_y))
        colour = GREEN if attempt.verdict.passed else RED
        chart.add_element(
            "circle", cx=pixel_x, cy=pixel_y, r=_MARKER_RADIUS, fill=colour, stroke="white"
        )
        number = str(attempt.number)
        chart.add_element(
            "text", number, x=pixel_x, y=pixel_y + 4, text_anchor="middle", fill="white"
        )
    return chart.to_svg()


def compute_max_usage(verdict: EvaluationResult, category: MetricCategory) -> float:
    """The largest fraction of its limit that a blocking check of `category` uses."""
    checks = [c for c in verdict.checks if c.blocking and c.measurement.concern is category]
    usages = [MAX_LIMIT_USAGE if check.usage is None else check.usage for check in checks]
    return min(max([0, *usages]), MAX_LIMIT_USAGE)


def build_percent_labels(axis_range: tuple[float, float]) -> list[tuple[float, str]]:
    return [
        (fraction, f"{fraction:.0%}{'+' * (fraction >= MAX_LIMIT_USAGE)}")
        for fraction in compute_ticks(axis_range, 6)
    ]
