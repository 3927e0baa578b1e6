"""The manual's tables for `learn`, from test_tables.py and test_steadiness.py."""

from collections import defaultdict
from statistics import geometric_mean, median

from . import rows as named
from .pages import duration, markdown, times
from .peers import OURS

TREES = named.CATBOOST, named.LIGHTGBM


def on_tables(results, row):
    """For each contender, its run on each table."""
    found = defaultdict(dict)
    for run in results.runs[row]:
        found[run["contender"]][run["table"]] = run
    return found


def against(found, peer, key):
    """Ours over the peer's, on each table that both have run."""
    both = [name for name in found[OURS] if name in found[peer]]
    return [found[OURS][name][key] / found[peer][name][key] for name in both]


def tables(row):
    def table(results):
        found, lines = on_tables(results, row), []
        for name, ours in found[OURS].items():
            cells = [name, f"{ours['n_rows']:,}", f"{ours['log_loss']:.4f}"]
            cells += f"{ours['held_out']:.4f}", f"{ours['n_centers']:,}", duration(ours)
            for its in (found[peer].get(name) for peer in TREES):
                share = its and ours["log_loss"] / its["log_loss"]
                bold = "**" if its and share > 1 else ""
                cells += [f"{bold}{share:.3f}{bold}", duration(its)] if its else ["", ""]
            lines.append(cells)
        peers = "".join(f"|÷ {peer}|Its time" for peer in TREES)
        return markdown(f"Table|Rows|Log-loss|Held-out|Centers|Time{peers}", lines)

    table.__name__ = row
    return table


def joined(groups):
    """Two groups may have tables of one name."""
    everything = defaultdict(dict)
    for number, found in enumerate(groups):
        for who, runs in found.items():
            everything[who] |= {(number, name): run for name, run in runs.items()}
    return everything


def groups_of_tables(results):
    groups = {title: on_tables(results, row) for row, title in named.TABLE_HEADLINES.items()}
    everything = joined(groups.values())
    return {title: found for title, found in (groups | {"All": everything}).items() if found[OURS]}


def learn_headlines(results):
    def cells(found, peer):
        if not (shares := against(found, peer, "log_loss")):
            return "", ""
        change = f"{geometric_mean(shares) - 1:+.1%}; {median(shares) - 1:+.1%}"
        return change, times(1 / geometric_mean(against(found, peer, "seconds")))

    lines = [
        [title, *(cell for peer in TREES for cell in cells(found, peer))]
        for title, found in groups_of_tables(results).items()
    ]
    peers = "".join(f"|Log-loss against {peer}: mean; median|Speed" for peer in TREES)
    return markdown(f"Tables{peers}", lines)


def learn_predictions(results):
    lines = []
    for title, found in groups_of_tables(results).items():
        runs, shares = found[OURS].values(), (against(found, x, "predict_seconds") for x in TREES)
        honesty = geometric_mean(run["held_out"] / run["log_loss"] for run in runs)
        speeds = (times(1 / geometric_mean(each)) if each else "" for each in shares)
        lines.append(
            [title, f"{median(r['n_centers'] for r in runs):,.0f}", *speeds, f"{honesty:.3f}"]
        )
    peers = "".join(f"|`predict_proba` against {peer}" for peer in TREES)
    return markdown(f"Tables|Median centers{peers}|Held-out ÷ test log-loss", lines)


def ordinary(results):
    found, lines = joined(on_tables(results, row) for row in named.ORDINARY), []
    for title, fewest_rows in ("All", 0), ("Those of 3,000 training rows or more", 3000):
        own = {name: run for name, run in found[OURS].items() if run["n_rows"] >= fewest_rows}
        if shares := against(found | {OURS: own}, named.LIGHTGBM, "seconds"):
            lines.append(
                [title, len(shares), f"{geometric_mean(shares):.2f}", f"{max(shares):.1f}"]
            )
    return markdown("Ordinary tables|Count|Time ÷ LightGBM's|At worst", lines)


def later_rows(results):
    lines = []
    for run in results.runs["later_rows"]:
        cells = ("{:.3f} ({:.3f})".format(*run[way]) for way in ("defaults", "told", "at_random"))
        lines.append([run["table"], *cells, f"{run['constant']:.3f}"])
    return markdown("Table|Defaults|Told the column|Held out at random|A constant", lines)


def seeds(results):
    found = joined(on_tables(results, row) for row in named.ORDINARY)[OURS].values()
    shuffled = {run["table"]: run["losses"] for run in found if len(run["losses"]) > 1}
    ratios = {
        "The worst of three seeds ÷ the best": {
            name: max(losses) / min(losses) for name, losses in shuffled.items()
        },
        "Rows in their file's order ÷ shuffled": {
            run["table"]: run["log_loss"] / geometric_mean(shuffled[run["table"]])
            for run in results.runs["order"]
            if run["table"] in shuffled
        },
    }
    lines = [
        [title, f"{geometric_mean(each.values()):.3f}", _worst(each)]
        for title, each in ratios.items()
        if each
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
