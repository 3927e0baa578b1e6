"""Turns pytest-benchmark's JSON into tables of ratios, and writes them into the manual."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from . import targets
from .pages import BENCHMARKS, PICTURES, README, markdown, write_between_marks
from .peers import OURS

UNITS = {"read": "GB/s read", "fill": "GB/s into a new array", "dgemm": "GFLOP/s in dgemm"}


class Results:
    """For each row and contender, its notes and its median `seconds`."""

    def __init__(self, path):
        report = json.loads(Path(path).read_text("utf-8"))
        self.machine = report["machine_info"]
        self.runs = defaultdict(list)
        for entry in report["benchmarks"]:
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
            peers = [r for r in self.others(row) if r["contender"] not in targets.EXTRA_CONTENDERS]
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


def verdict(target, ours, peer):
    if target.floor is None:
        return ""
    reached = peer["seconds"] / ours["seconds"]
    outcome = "goal" if reached >= target.goal else "floor" if reached >= target.floor else "**no**"
    return f"{target.floor:g} / {target.goal:g}: {outcome}"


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


def against_targets(results, rows, more_header="", more=lambda ours, peer: []):
    header = f"Row|Work|Ours|Peer|Its time|Ratio|Floor / goal: reached|Share of limit{more_header}"
    table = [
        [
            *(row, rows[row].work, duration(ours), peer["contender"], duration(peer)),
            *(ratio(ours, peer), verdict(rows[row], ours, peer), results.share(ours)),
            *more(ours, peer),
        ]
        for row, ours, peer in results.pairs(rows)
        if peer
    ]
    return markdown(header, table)


def fits(results):
    def quality(ours, peer):
        return [ours.get("passes", ""), losses(ours, peer)]

    return against_targets(results, targets.FITS, "|Passes|Test log-loss, ours / its", quality)


def backend(results):
    return against_targets(results, targets.BACKEND)


def extras(results):
    table = [
        [row, run["contender"], duration(run), ratio(ours, run), losses(ours, run)]
        for row, ours, _ in results.pairs(targets.FITS | targets.BACKEND)
        for run in results.others(row)
        if run["contender"] in targets.EXTRA_CONTENDERS
    ]
    return markdown("Row|Contender|Its time|Ratio|Test log-loss, ours / its", table)


def kernels(results):
    named = {
        "machine",
        "curve",
        "choice",
        "Dask overhead",
        *targets.FITS,
        *targets.BACKEND,
        *targets.SCALE,
    }
    table = [
        [row, duration(ours), peer["contender"], ratio(ours, peer), results.share(ours)]
        for row, ours, peer in results.pairs([row for row in results.runs if row not in named])
        if peer
    ]
    return markdown("Kernel|Ours|Peer|Ratio|Share of limit", table)


def scale(results):
    table = []
    for row, ours, peer in results.pairs(targets.SCALE):
        work, bound = targets.SCALE[row]
        facts = [f"{ours['memory'] / 1e6:,.0f} MB"] if "memory" in ours else []
        if peer:
            facts.append(f"{ratio(peer, ours)} the time of {peer['contender']}")
        table.append([row, work, duration(ours), ours.get("passes", ""), "; ".join(facts), bound])
    return markdown("Row|Work|Time|Passes|Measured|At most", table)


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
    table = [
        [targets.HEADLINES[row], duration(ours), peer["contender"], ratio(ours, peer)]
        for row, ours, peer in results.pairs(targets.HEADLINES)
        if peer
    ]
    return markdown("Work|kernlogit|Against|Times faster", table)


TABLES = [machine, fits, backend, extras, kernels, scale, dask, landmarks]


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
    parser.add_argument("json")
    parser.add_argument("--write-docs", action="store_true", help="needs a run of every row")
    arguments = parser.parse_args()
    results = Results(arguments.json)
    if not arguments.write_docs:
        print(*filter(None, (table(results) for table in TABLES)), sep="\n\n")
        return
    for table in TABLES:
        write_between_marks(BENCHMARKS, table.__name__, table(results))
    write_between_marks(README, "headlines", headlines(results))
    draw_curve(results, PICTURES / "time.png")


if __name__ == "__main__":
    main()
