"""What a part returns, and its Markdown."""

from dataclasses import dataclass, field
from statistics import median

from benchmarks.roster import PEERS, US


@dataclass(frozen=True)
class Target:
    """Met if `measured` is at most `limit`. Both are ratios, unless they have another unit."""

    measure: str
    measured: float
    limit: float
    unit: str = "×"

    @property
    def met(self):
        return self.measured <= self.limit


@dataclass(frozen=True)
class Outcome:
    """`rows` begin with the header. `figures` are the raw samples."""

    title: str
    rows: list[list[str]]
    figures: dict
    targets: list[Target] = field(default_factory=list)


def number(value):
    """Three significant digits, or all that come before the point."""
    return f"{value:,.0f}" if abs(value) >= 99.95 or not value else f"{value:#.3g}"


def spread(samples):
    return f"{number(median(samples))} ({number(min(samples))}–{number(max(samples))})"


def against_best(measure, figures, limit, among=PEERS):
    """Our figure over the lowest of `among`: one target, or none if none of them ran."""
    if not (present := [name for name in among if name in figures]):
        return []
    best = min(present, key=figures.get)
    return [Target(f"{measure}, against {best}", figures[US] / figures[best], limit)]


def markdown(title, rows):
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([f"## {title}", "", header, "|---" * len(rows[0]) + "|", *body, ""])


def verdicts(targets):
    rows = [["Measure", "At most", "Measured", "Verdict"]]
    for target in targets:
        figures = [f"{number(value)} {target.unit}" for value in (target.limit, target.measured)]
        rows.append([target.measure, *figures, "met" if target.met else "**missed**"])
    return markdown("Targets", rows)
