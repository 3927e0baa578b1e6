"""Turns pytest-benchmark's JSON into tables of ratios, and writes them into the manual."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

from . import rows as named
from .pages import BENCHMARKS, PICTURES, README, markdown, write_between_marks
from .peers import OURS
from .report_steadiness import decisions, later_rows, seeds

TREES = named.CATBOOST, named.LIGHTGBM
UNITS = {"read": "GB/s read", "fill": "GB/s into a new array", "dgemm": "GFLOP/s in dgemm"}


class Results:
    """For each row and contender, its notes and its median `seconds`."""

    def __init__(self, paths):
        reports = [json.loads(Path(path).read_text("utf-8")) for path in paths]
        self.machine = reports[0]["machine_info"]
        self.runs = defaultdict(list)
        for entry in {e["fullname"]: e for r in reports for e in r["benchmarks"]}.values():
            run = entry["extra_info"] | {"seconds": entry["stats"]["median"]}
            self.runs[entry["group"]].append(run)
        self.rates = {r["contender"]: r["amount"] / r["seconds"] for r in self.runs["machine"]}

    def ours(self, row):
        return next((run for run in self.runs[row] if run["contender"] == OURS), None)

    def others(self, row):
        return [run for run in self.runs[row] if run["contender"] != OURS]

    def pairs(self, rows):
        """Each measured row, with our run and the fastest peer's, or None if it has no peer."""
        for row in rows:
            peers = [r for r in self.others(row) if r["contender"] not in named.EXTRA_CONTENDERS]
            if self.ours(row):
                yield row, self.ours(row), min(peers, key=lambda r: r["seconds"], default=None)

    def share(self, run):
        """The time that the tightest of the machine's limits allows, as a share of ours."""
        needs = run.get("needs", {})
        bounds = [(needs[name] / self.rates[name], name) for name in needs if name in self.rates]
        return (
            "{:.0%} of {}".format(max(bounds)[0] / run["seconds"], max(bounds)[1]) if bounds else ""
        )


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


def losses(*runs):
    return " / ".join(f"{run['log_loss']:.3f}" for run in runs if "log_loss" in run)


def machine(results):
    info, ours = results.machine, results.machine["kernlogit"]
    versions = ", ".join(f"{name} {version}" for name, version in info["versions"].items())
    limits = ", ".join(f"{rate / 1e9:.0f} {UNITS[name]}" for name, rate in results.rates.items())
    cpu = f"{info['cpu']['brand_raw']} (family {info['cpu'].get('family')})"
    lines = [
        f"CPU: {cpu}, {ours['threads']} threads, {info['system']}; kernlogit on `{ours['isa']}`",
        f"Python {info['python_version']}, {versions}; BLAS: {info['blas']}",
        f"Limits: {limits or 'not measured'}",
        "Data: "
        + ("the public sets" if info["public_data"] else "**generated**, of the same shape"),
    ]
    return "\n".join(f"- {line}" for line in lines)


def against_peers(results, rows, more_header="", more=lambda ours, peer: []):
    table = [
        [
            rows[row],
            duration(ours),
            peer["contender"],
            duration(peer),
            ratio(ours, peer),
            *more(ours, peer),
        ]
        for row, ours, peer in results.pairs(rows)
        if peer
    ]
    return markdown(f"Work|Ours|Peer|Its time|Ratio{more_header}", table)


def fits(results):
    def quality(ours, peer):
        return [ours.get("passes", ""), losses(ours, peer)]

    return against_peers(results, named.FITS, "|Passes|Test log-loss, ours / its", quality)


def backend(results):
    return against_peers(
        results, named.BACKEND, "|Share of limit", lambda ours, _: [results.share(ours)]
    )


def serving(results):
    return against_peers(results, named.SERVING)


def molecules(results):
    return against_peers(results, named.MOLECULES)


def extras(results):
    work = named.FITS | named.BACKEND
    table = [
        [work[row], run["contender"], duration(run), ratio(ours, run), losses(ours, run)]
        for row, ours, _ in results.pairs(work)
        for run in results.others(row)
        if run["contender"] in named.EXTRA_CONTENDERS
    ]
    return markdown("Work|Contender|Its time|Ratio|Test log-loss, ours / its", table)


def kernels(results):
    table = [
        [
            row.removeprefix("kernel "),
            duration(ours),
            peer["contender"],
            ratio(ours, peer),
            results.share(ours),
        ]
        for row, ours, peer in results.pairs(
            [row for row in results.runs if row.startswith("kernel ")]
        )
        if peer
    ]
    return markdown("Kernel|Ours|Peer|Ratio|Share of limit", table)


def scale(results):
    table = []
    for row, ours, peer in results.pairs(named.SCALE):
        facts = [f"{ours['memory'] / 1e6:,.0f} MB"] if "memory" in ours else []
        facts += filter(None, [ours.get("measured")])
        if peer:
            facts.append(f"{ratio(peer, ours)} the time of {peer['contender']}")
        table.append([named.SCALE[row], duration(ours), ours.get("passes", ""), "; ".join(facts)])
    return markdown("Work|Time|Passes|Measured", table)


def compression(results):
    table = [
        [
            run["set"],
            run["n_centers"],
            f"{run['divergence']:.2%}",
            f"{run['drawn']:.1%}",
            duration(run),
            f"{run['seconds'] / run['fit_seconds']:.1f}",
        ]
        for run in results.runs["compress"]
    ]
    return markdown("Set|Centers|Divergence|With as many drawn landmarks|Time|In exact fits", table)


def learned_compression(results):
    table = [
        [
            run["set"],
            "{:,} to {:,}".format(*run["sizes"]),
            f"{run['rise']:+.1%}",
            duration(run),
            f"{run['seconds'] / run['learn_seconds']:.1f}",
        ]
        for run in results.runs["compress_learned"]
    ]
    return markdown("Table|Centers|Test log-loss|Time|In calls of `learn`", table)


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


def groups_of_tables(results):
    groups = {title: on_tables(results, row) for row, title in named.TABLE_HEADLINES.items()}
    everything = defaultdict(dict)
    for found in groups.values():
        for who, runs in found.items():
            everything[who] |= runs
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


def reasons(results):
    lines = []
    for row, ours, _ in results.pairs(named.REASONS):
        peers = (f"{run['contender']}: {duration(run)}" for run in results.others(row))
        facts = filter(None, [ours.get("measured"), *peers])
        lines.append(
            [
                named.REASONS[row],
                duration(ours),
                "; ".join(facts),
                losses(ours, *results.others(row)),
            ]
        )
    return markdown("Work|Time|Measured|Test log-loss, ours / its", lines)


def columns(results):
    found = ((work, results.ours(row)) for row, work in named.COLUMNS.items())
    table = [
        [work, duration(run), run.get("measured") or f"{run['memory'] / 1e6:,.0f} MB"]
        for work, run in found
        if run
    ]
    return markdown("`learn` on|Time|Measured", table)


def dask(results):
    large, empty = results.ours("Dask"), results.ours("Dask overhead")
    if not (large and empty):
        return ""
    passes, chunks = large["passes"], large["chunks"]
    per_task = empty["seconds"] / empty["passes"] / chunks
    per_row = 2 * (large["seconds"] / passes - chunks * per_task) / large["n_rows"]
    estimate = passes * (1e9 / 1000 * per_row + 1000 * per_task)
    rows = [
        ["Passes", passes],
        [
            "Bytes sent for each pass and chunk",
            f"{large['traffic'] / passes / chunks / 1e3:.0f} kB",
        ],
        ["Overhead for each pass and chunk", f"{1000 * per_task:.1f} ms"],
        ["One core's time for each pass and million rows", f"{1e6 * per_row:.2f} s"],
        ["**Estimate, not run:** 10⁹ rows, 1,000 chunks, 1,000 cores", f"{estimate / 60:.0f} min"],
    ]
    return markdown("Quantity|Value", rows)


def landmarks(results):
    cells = defaultdict(dict)
    for run in results.runs["choice"]:
        cells[tuple(run["case"])][run["contender"]] = f"{losses(run)} in {duration(run)}"
    methods = dict.fromkeys(run["contender"] for run in results.runs["choice"])
    rows = [[*case, *(row.get(method, "") for method in methods)] for case, row in cells.items()]
    return markdown("|".join(["Set", "Landmarks", *methods]), rows)


def headlines(results):
    table = []
    for row, ours, peer in results.pairs(named.HEADLINES):
        change = f"{ours['log_loss'] / peer['log_loss'] - 1:+.0%}"
        table.append(
            [named.HEADLINES[row], duration(ours), peer["contender"], ratio(ours, peer), change]
        )
    return markdown("Work|kernlogit|Against|Times faster|Log-loss", table)


TABLES = [
    machine,
    learn_predictions,
    *map(tables, [*named.TABLES, "number_tables"]),
    later_rows,
    seeds,
    decisions,
    reasons,
    columns,
    fits,
    backend,
    extras,
    kernels,
    serving,
    compression,
    learned_compression,
    molecules,
    scale,
    dask,
    landmarks,
]


def draw_curve(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.5, 4.2), layout="constrained")
    ax = figure.subplots()
    for contender in dict.fromkeys(run["contender"] for run in results.runs["curve"]):
        runs = [run for run in results.runs["curve"] if run["contender"] == contender]
        sizes, seconds = [run["n_rows"] for run in runs], [run["seconds"] for run in runs]
        ax.loglog(sizes, seconds, marker="o", label=contender, lw=2.5 if contender == OURS else 1.2)
    ax.set(xlabel="training rows", ylabel="seconds to fit", title="cod_rna, exact RBF fits")
    ax.grid(alpha=0.3)
    ax.legend()
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", nargs="+", help="later runs replace the same rows of earlier ones")
    parser.add_argument("--write-docs", action="store_true", help="needs a run of every row")
    arguments = parser.parse_args()
    results = Results(arguments.json)
    if not arguments.write_docs:
        print(*filter(None, (table(results) for table in [learn_headlines, *TABLES])), sep="\n\n")
        return
    for table in TABLES:
        write_between_marks(BENCHMARKS, table.__name__, table(results))
    write_between_marks(README, "learn_headlines", learn_headlines(results))
    write_between_marks(README, "headlines", headlines(results))
    draw_curve(results, PICTURES / "time.png")


if __name__ == "__main__":
    main()
