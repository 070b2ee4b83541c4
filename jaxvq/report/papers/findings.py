"""A claim, the number computed for it, and the verdict that follows from the two."""

import dataclasses
import functools
import math
from typing import Literal, NamedTuple, SupportsFloat

from .drawing import Picture

LUTTRELL = "Luttrell"
LEPETZ = "Lepetz et al."

Relation = Literal["=", "≤", "≥"]


@dataclasses.dataclass(frozen=True)
class Finding:
    """The claim that `computed` stands in `relation` to `stated`, to within `tolerance`.

    Attributes:
        place: Where the paper says it, or what it corrects.
        claim: What is claimed, and which number tests it.
        stated: The claim's value: a number, or yes or no.
        computed: jaxvq's value. None if the computation could not decide.
        kind: "printed" for the paper's own claim, "correction" for one made in its place, and
            "further" for one that goes beyond it.
    """

    place: str
    claim: str
    stated: float | bool
    computed: SupportsFloat | None
    tolerance: float = 1e-9
    relation: Relation = "="
    kind: Literal["printed", "correction", "further"] = "printed"

    @property
    def verdict(self) -> Literal["confirmed", "refuted", "undecided"]:
        if self.computed is None or math.isnan(excess := float(self.computed) - self.stated):
            return "undecided"
        miss = {"=": abs(excess), "≤": excess, "≥": -excess}[self.relation]
        return "confirmed" if miss <= self.tolerance else "refuted"

    @property
    def is_yes_or_no(self) -> bool:
        return isinstance(self.stated, bool)

    def shown(self, value: SupportsFloat | None, digits: int = 6) -> str:
        """One of this finding's two values, as text."""
        if value is None:
            return "undecided"
        if self.is_yes_or_no:
            return "yes" if value else "no"
        return f"{float(value) + 0.0:.{digits if abs(float(value)) > 1e-6 else 2}g}"


printed = functools.partial(Finding, kind="printed")
correction = functools.partial(Finding, kind="correction")
further = functools.partial(Finding, kind="further")


class Study(NamedTuple):
    """One section of the page."""

    paper: str
    title: str
    setting: str
    findings: list[Finding]
    pictures: list[Picture]
