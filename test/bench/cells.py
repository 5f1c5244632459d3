"""The kinds of comparison that the grid is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from lab import Lab

Sampler = Callable[[Lab], float]


@dataclass
class Finding:
    """One figure of ulnet's beside another, or beside a limit."""
    figure: float
    unit: str
    rival: str
    rival_figure: float
    ratio: float
    target: float | None  # For the ratio. None: it is only shown.
    at_most: bool = False

    @property
    def met(self) -> bool:
        assert self.target is not None
        return self.ratio <= self.target if self.at_most else self.ratio >= self.target


@dataclass
class Cell:
    name: str
    measure: Callable[[Lab], list[Finding]]
    either: bool = False  # Meeting one of its targets is enough.


@dataclass
class Rival:
    """Where it has several settings, the best of them counts."""
    settings: dict[str, Sampler]
    target: float | None
    needs_ucx: bool = False
    best: str | None = None

    def choose(self, lab: Lab, lowest: bool) -> str:
        if self.best is None and len(self.settings) > 1:
            heats = [{name: run(lab) for name, run in self.settings.items()} for _ in range(3)]
            self.best = (min if lowest else max)(
                self.settings, key=lambda name: median(heat[name] for heat in heats))
        return self.best or next(iter(self.settings))


def versus(own: Sampler, rivals: Sequence[Rival], unit: str,
           scale: float = 1) -> Callable[[Lab], list[Finding]]:
    """Takes turns with the rivals, and gives the median of the pairs' ratios.

    Speeds drift on a shared machine, so each of a rival's samples has one of ulnet's just before.
    """
    at_most = unit == "s"

    def compare(lab: Lab, rival: Rival) -> Finding:
        name = rival.choose(lab, at_most)
        pairs = [(own(lab), rival.settings[name](lab)) for _ in range(lab.pairs)]
        ours, theirs = (scale * median(side) for side in zip(*pairs))
        return Finding(ours, unit, name, theirs, median(a / b for a, b in pairs), rival.target,
                       at_most)

    return lambda lab: [compare(lab, rival) for rival in rivals if lab.ucx or not rival.needs_ucx]


def within(limit: float, figure: float, unit: str, name: str = "limit") -> Finding:
    return Finding(figure, unit, name, limit, figure / limit, 1, at_most=True)
