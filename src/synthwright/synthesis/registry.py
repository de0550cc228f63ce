"""The synthesizers, and which one a plan gets. Methods for single columns are in `methods`."""

from collections.abc import Callable
from dataclasses import dataclass

from synthwright.synthesis.base import SynthesisOptions, Synthesizer
from synthwright.synthesis.multi_select import MultiSelectSynthesizer
from synthwright.synthesis.relational.synthesizer import RelationalSynthesizer, is_relational
from synthwright.synthesis.sequential.synthesizer import SequentialSynthesizer


@dataclass(frozen=True)
class SynthesizerEntry:
    create: Callable[[SynthesisOptions], Synthesizer]
    accepts: Callable[[SynthesisOptions], bool]


SYNTHESIZERS = [
    SynthesizerEntry(RelationalSynthesizer, lambda options: is_relational(options.study)),
    SynthesizerEntry(SequentialSynthesizer, lambda options: True),
]


def create_synthesizer(options: SynthesisOptions) -> Synthesizer:
    """Construct the first of `SYNTHESIZERS` that accepts `options`.

    It gets each multi-select column as one column per option.
    """
    entry = next(entry for entry in SYNTHESIZERS if entry.accepts(options))
    return MultiSelectSynthesizer(options, entry.create)
