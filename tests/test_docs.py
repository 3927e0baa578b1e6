"""The examples in the README and the manual run, and the reference lists every public name."""

import inspect
import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import kernlogit as kl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(example, str(page), "exec"), names)
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    estimators = kl.KernelLogisticRegression, kl.KernelLogisticRegressionCV
    names = {name for name in dir(kl) if not name.startswith("_")}
    names |= {*kl.plot.__all__, *(estimator.__name__ for estimator in estimators)}
    for function in kl.fit, kl.tune, kl.dask.fit, *estimators:
        names |= set(inspect.signature(function).parameters)
    assert [name for name in names if not re.search(rf"\b{name}\b", text)] == []
