"""A line of the table, and the verdict on it."""

from dataclasses import dataclass

HEADER = (
    "| Work | Crossbus | Peer | Peer's figure | Speed ratio | Target | Met |\n" + "|---" * 7 + "|"
)


@dataclass(frozen=True)
class Result:
    """Two figures in one unit. More is better for a rate (`/s`), and less for anything else."""

    work: str
    unit: str
    ours: float
    peer: str
    theirs: float
    at_least: float | None = None  # a target for the ratio
    under: float | None = None  # a target for our own figure, where a ratio would mean little

    def markdown(self):
        if self.under is not None:
            ratio, target, met = "", f"under {self.under:g} {self.unit}", self.ours < self.under
        else:
            speed = self.ours / self.theirs if self.unit == "/s" else self.theirs / self.ours
            ratio, target, met = f"{speed:.2f}x", "none", None
            if self.at_least is not None:
                target, met = f"{round(self.at_least, 2):g}x", speed >= self.at_least
        verdict = {True: "yes", False: "**no**", None: ""}[met]
        cells = [self.work, self._shown(self.ours), self.peer, self._shown(self.theirs)]
        return f"| {' | '.join([*cells, ratio, target, verdict])} |"

    def _shown(self, figure):
        number = f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
        return f"{number} {self.unit}".replace(" /", "/")
