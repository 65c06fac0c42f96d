"""One measured figure, its targets, and its text."""

from dataclasses import dataclass, field
from statistics import median

SPEED_UP, GROWTH, AT_MOST, AT_LEAST = "speed-up", "growth", "at most", "at least"


@dataclass
class Figure:
    """`kind` says what the targets apply to.

    SPEED_UP is their time over ours, and GROWTH our time over that for a tenth of the work. With
    AT_MOST and AT_LEAST it is our own value.
    """

    work: str
    ours: list[float]
    kind: str = AT_MOST
    unit: str = "s"
    peer: str = ""
    theirs: list[float] = field(default_factory=list)
    must: float | None = None
    aim: float | None = None

    @property
    def is_ratio(self):
        return self.kind in (SPEED_UP, GROWTH)

    @property
    def value(self):
        if not self.is_ratio:
            return median(self.ours)
        ratio = median(self.theirs) / median(self.ours)
        return ratio if self.kind == SPEED_UP else 1 / ratio

    def meets(self, target):
        if target is None:
            return True
        return self.value >= target if self.kind in (SPEED_UP, AT_LEAST) else self.value <= target

    def verdict(self, target):
        if target is None:
            return ""
        amount = f"{target:g}x" if self.is_ratio else f"{target:g} {self.unit}"
        bound = "≥" if self.kind in (SPEED_UP, AT_LEAST) else "≤"
        return f"{bound} {amount}: {'met' if self.meets(target) else 'not met'}"

    def cells(self):
        """Return the text under each of `HEADINGS`."""
        theirs = f"{self.peer}, {spread(self.theirs, self.unit)}" if self.theirs else ""
        ratio = f"{digits(self.value)}x" if self.is_ratio else ""
        verdicts = self.verdict(self.must), self.verdict(self.aim)
        return [self.work, spread(self.ours, self.unit), theirs, ratio, *verdicts]

    def __str__(self):
        work, ours, theirs, ratio, must, aim = self.cells()
        parts = [f"{work}: {ours}", theirs, ratio, must and f"must {must}", aim and f"aim {aim}"]
        return "  |  ".join(filter(None, parts))


HEADINGS = ["Work", "Ours", "Beside", "Ratio", "Must", "Aim"]


def digits(number):
    """Return about three significant digits, with no exponent."""
    return f"{number:,.{0 if abs(number) >= 100 else 1 if abs(number) >= 10 else 2}f}"


def spread(values, unit):
    """Return the median, and the range if there are several values."""
    scale = 1
    if unit == "s":
        units = (("s", 1), ("ms", 1e3), ("µs", 1e6), ("ns", 1e9))
        unit, scale = next((pair for pair in units if median(values) * pair[1] >= 1), units[-1])
    middle, least, most = (digits(scale * pick(values)) for pick in (median, min, max))
    return f"{middle} {unit}" + f" ({least} to {most})" * (len(values) > 1)
