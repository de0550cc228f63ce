"""Synthetic microdata that a statistical agency can publish and defend."""

# Lazy, so that `synthwright --help` does not wait for pandas.
lazy from synthwright.api.combine import combine
lazy from synthwright.api.evaluate import Evaluation, evaluate, plot_tradeoff
lazy from synthwright.api.fit import Synthesizer, fit, load
lazy from synthwright.api.settings import save_study
lazy from synthwright.api.synthesize import synthesize
lazy from synthwright.core.errors import SynthwrightError
lazy from synthwright.schemas.loading import load_study

__all__ = [
    "Evaluation",
    "Synthesizer",
    "SynthwrightError",
    "combine",
    "evaluate",
    "fit",
    "load",
    "load_study",
    "plot_tradeoff",
    "save_study",
    "synthesize",
]
