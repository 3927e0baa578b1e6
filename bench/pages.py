"""Formatting figures, and writing generated tables into the manual."""

import re
from pathlib import Path

README = Path(__file__).parents[1] / "README.md"
BENCHMARKS = README.parent / "docs" / "benchmarks.md"
EACH_TABLE = README.parent / "docs" / "each-table.md"
PICTURES = README.parent / "docs" / "pictures"


def markdown(header, rows):
    """A table, or nothing if it has no rows. `header` holds the columns' names between bars."""
    names = header.split("|")
    lines = (
        "| " + " | ".join(map(str, row)) + " |" for row in [names, ["---"] * len(names), *rows]
    )
    return "\n".join(lines) if rows else ""


def duration(run):
    seconds = run["seconds"]
    unit, size = next(pair for pair in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)] if seconds >= pair[1])
    return (
        f"{seconds / size:.3g} {unit}" if seconds / size < 999 else f"{seconds / size:.0f} {unit}"
    )


def times(ratio):
    return f"{ratio:.2f}×" if ratio < 3 else f"{ratio:.1f}×" if ratio < 30 else f"{ratio:.0f}×"


def ratio(ours, peer):
    return times(peer["seconds"] / ours["seconds"])


def write_between_marks(page, name, text):
    """Replace what stands between <!-- name --> and <!-- end --> in a page."""
    marks = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    new, count = marks.subn(lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text("utf-8"))
    if not (count and text):
        raise SystemExit(f"{page.name} has no place for {name!r}, or it was not measured")
    page.write_text(new, "utf-8")
