"""Test errors of `tune` on its defaults, beside published ones. Needs KERNLOGIT_DATA."""

import argparse

import numpy as np

import kernlogit as kl
from tests.data import RAETSCH, find, mixture_error, raetsch_errors

from .pages import BENCHMARKS, markdown, write_between_marks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write-docs", action="store_true")
    write_docs = parser.parse_args().write_docs
    if (mixture := find("esl_mixture")) is None:
        parser.error("set KERNLOGIT_DATA to the folder of public data sets")
    rows = []
    for name, (published, _) in RAETSCH.items():
        errors = raetsch_errors(name)
        standard_error = np.std(errors, ddof=1) / np.sqrt(len(errors))
        rows.append([name, f"{np.mean(errors):.2f} ± {standard_error:.2f}", f"{published:.2f}"])
    error = mixture_error(kl.tune(mixture["X"], mixture["y"]).model, mixture)
    rows.append(["esl_mixture", f"{100 * error:.2f}", "21.01 (the Bayes error)"])
    table = markdown("Set|Ours, %|Published, %", rows)
    print(table)
    if write_docs:
        write_between_marks(BENCHMARKS, "accuracy", table)


if __name__ == "__main__":
    main()
