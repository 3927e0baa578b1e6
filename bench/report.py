"""Turns pytest-benchmark's JSON into tables of ratios, and writes them into the manual."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import median

from . import rows as named
from .pages import (
    BENCHMARKS,
    EACH_TABLE,
    PICTURES,
    README,
    duration,
    markdown,
    ratio,
    write_between_marks,
)
from .peers import OURS
from .report_learn import (
    decisions,
    later_rows,
    learn_headlines,
    learn_predictions,
    ordinary,
    seeds,
    tables,
)


class Results:
    """For each row and contender, its notes and its median `seconds`."""

    def __init__(self, paths):
        reports = [json.loads(Path(path).read_text("utf-8")) for path in paths]
        self.machine = reports[0]["machine_info"]
        self.runs = defaultdict(list)
        for entry in {e["fullname"]: e for r in reports for e in r["benchmarks"]}.values():
            run = entry["extra_info"] | {"seconds": entry["stats"]["median"]}
            self.runs[entry["group"]].append(run)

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


def losses(*runs):
    return " / ".join(f"{run['log_loss']:.3f}" for run in runs if "log_loss" in run)


def machine(results):
    info, ours = results.machine, results.machine["kernlogit"]
    versions = ", ".join(f"{name} {version}" for name, version in info["versions"].items())
    cpu = f"{info['cpu']['brand_raw']} (family {info['cpu'].get('family')})"
    lines = [
        f"CPU: {cpu}, {ours['threads']} threads, {info['system']}; kernlogit on `{ours['isa']}`",
        f"Python {info['python_version']}, {versions}; BLAS: {info['blas']}",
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
    return against_peers(results, named.BACKEND)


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
    rows = [row for row in results.runs if row.startswith("kernel ")]
    pairs = [each for each in results.pairs(rows) if each[2]]
    pairs.sort(key=lambda each: each[2]["seconds"] / each[1]["seconds"])
    table = [
        [place, row.removeprefix("kernel "), duration(ours), peer["contender"], ratio(ours, peer)]
        for place, share in (("Least gain", 0), ("Median", 0.5), ("Most gain", 0.999))
        for row, ours, peer in pairs[int(share * len(pairs)) :][:1]
    ]
    return markdown(f"Of {len(pairs)}|Kernel|Ours|Peer|Ratio", table)


def measured(ours, peer):
    facts = [f"{ours['memory'] / 1e6:,.0f} MB"] if "memory" in ours else []
    facts += filter(None, [ours.get("measured")])
    if peer:
        facts.append(f"{ratio(peer, ours)} the time of {peer['contender']}")
    return "; ".join(facts)


def scale(results):
    table = []
    for row, ours, peer in results.pairs(named.SCALE):
        table.append(
            [named.SCALE[row], duration(ours), ours.get("passes", ""), measured(ours, peer)]
        )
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
    runs = results.runs["compress_learned"]
    figures = {
        "Centers before ÷ after": ("{:.1f}", [run["sizes"][0] / run["sizes"][1] for run in runs]),
        "Test log-loss": ("{:+.1%}", [run["rise"] for run in runs]),
        "Time ÷ `learn`'s": ("{:.1f}", [run["seconds"] / run["learn_seconds"] for run in runs]),
    }
    table = [
        [name, *(form.format(pick(values)) for pick in (min, median, max))]
        for name, (form, values) in figures.items()
        if values
    ]
    return markdown(f"Over {len(runs)} tables|Least|Median|Most", table)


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
    table = []
    for row, ours, peer in results.pairs(named.COLUMNS):
        table.append([named.COLUMNS[row], duration(ours), measured(ours, peer)])
    return markdown("`learn` on|Time|Measured", table)


def headlines(results):
    table = []
    for row, ours, peer in results.pairs(named.HEADLINES):
        change = f"{ours['log_loss'] / peer['log_loss'] - 1:+.0%}"
        table.append([named.HEADLINES[row], peer["contender"], ratio(ours, peer), change])
    return markdown("Work|Against|Times faster|Log-loss", table)


TABLES = [
    machine,
    learn_predictions,
    ordinary,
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
]
BY_TABLE = list(map(tables, named.TABLE_HEADLINES))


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
        print(
            *filter(None, (table(results) for table in [learn_headlines, *TABLES, *BY_TABLE])),
            sep="\n\n",
        )
        return
    for table in TABLES:
        write_between_marks(BENCHMARKS, table.__name__, table(results))
    for table in BY_TABLE:
        write_between_marks(EACH_TABLE, table.__name__, table(results))
    write_between_marks(README, "learn_headlines", learn_headlines(results))
    write_between_marks(README, "headlines", headlines(results))
    draw_curve(results, PICTURES / "time.png")


if __name__ == "__main__":
    main()
