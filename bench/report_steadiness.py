"""The manual's tables for test_steadiness.py."""

from statistics import geometric_mean

from .pages import markdown


def later_rows(results):
    lines = []
    for run in results.runs["later_rows"]:
        cells = ("{:.3f} ({:.3f})".format(*run[way]) for way in ("defaults", "told", "at_random"))
        lines.append([run["table"], *cells, f"{run['constant']:.3f}"])
    return markdown("Table|Defaults|Told the column|Held out at random|A constant", lines)


def seeds(results):
    runs = results.runs["seeds"]
    ratios = {
        "The worst of three seeds ÷ the best": lambda run: max(run["losses"]) / min(run["losses"]),
        "Rows in their file's order ÷ shuffled": lambda run: (
            run["in_order"] / geometric_mean(run["losses"])
        ),
    }
    lines = [
        [
            title,
            f"{geometric_mean(map(ratio, runs)):.3f}",
            _worst({r["table"]: ratio(r) for r in runs}),
        ]
        for title, ratio in (ratios.items() if runs else ())
    ]
    return markdown("Test log-loss|Mean|At worst", lines)


def decisions(results):
    runs, lines = results.runs["decisions"], []
    for run in runs[1:]:
        ratios = {name: loss / runs[0]["losses"][name] for name, loss in run["losses"].items()}
        mean, time = geometric_mean(ratios.values()), run["seconds"] / runs[0]["seconds"]
        lines.append([run["contender"], f"{mean:.3f}", _worst(ratios), f"{time:.2f}"])
    return markdown("Without|Log-loss ÷ the defaults'|At worst|Time ÷ the defaults'", lines)


def _worst(ratios):
    name = max(ratios, key=ratios.get)
    return f"{ratios[name]:.2f} on {name}"
