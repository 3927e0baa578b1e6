"""The manual's and the docstrings' examples run, and the reference is complete and fresh."""

import dataclasses
import doctest
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.base import BaseEstimator

import kernlogit as kl
from docs import make_api
from docs.make_api import PUBLIC

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
MEMBERS = {
    f"{name}.{member_name}": member
    for name, thing in PUBLIC.items()
    for member_name, member in make_api.members(thing).items()
}
EVERYTHING = PUBLIC | MEMBERS
# In an estimator's methods, these mean what they do everywhere in scikit-learn.
CONVENTIONAL = {"X", "y", "sample_weight", "deep"}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples_run(page):
    names = {"__name__": "example"}
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        for other in re.findall(
            r"^(?:from|import) (shap|mapie|Bio|rdkit|\w*onnx\w*)", example, re.M
        ):
            pytest.importorskip(other, exc_type=ImportError)
        exec(compile(example, str(page), "exec"), names)


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize("name", [n for n in EVERYTHING if ">>>" in (EVERYTHING[n].__doc__ or "")])
def test_docstring_examples_run(name):
    text, report = EVERYTHING[name].__doc__, []
    if "to_shap" in text:
        pytest.importorskip("shap")
    test = doctest.DocTestParser().get_doctest(text, {"np": np, "kl": kl}, name, None, None)
    assert not doctest.DocTestRunner(verbose=False).run(test, out=report.append).failed, report[0]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_reference_is_fresh():
    is_fresh = make_api.PAGE.read_text("utf-8") == make_api.page()
    assert is_fresh, "run make api"


def test_the_page_on_kernels_lists_each_built_in_one():
    page = make_api.PAGE.with_name("kernels.md").read_text("utf-8")
    things = (getattr(kl, name) for name in kl.__all__ if name != "Kernel")
    kernels = [x.__name__ for x in things if isinstance(x, type) and issubclass(x, kl.Kernel)]
    assert len(kernels) > 10
    assert [name for name in kernels if f"`{name}`" not in page] == []


def test_the_reference_names_everything_public():
    names = {name for name in dir(kl) if not name.startswith("_")} - {"plot", "dask"}
    names |= {"KernelLogisticRegression", "KernelLogisticRegressionCV", "dask.fit", "plot.search"}
    assert names <= set(PUBLIC)
    assert {"Model.save", "Kernel.parameters", "KernelLogisticRegression.predict"} <= set(MEMBERS)


def listed(thing, heading):
    text = make_api.sections(thing).get(heading, "")
    return {n for names, _, _ in make_api.entries(text) for n in re.findall(r"\w+", names)}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_lists_each_parameter_and_has_an_example(name):
    thing = PUBLIC[name]
    assert ">>>" in make_api.sections(thing).get("Examples", "")
    assert listed(thing, "Parameters") == {each.name for each in make_api.parameters(thing)}
    if dataclasses.is_dataclass(thing) and not make_api.is_called(thing):
        fields = {field.name for field in dataclasses.fields(thing)}
        assert {name for name in fields if name[0] != "_"} <= listed(thing, "Attributes")


@pytest.mark.parametrize("name", MEMBERS)
def test_a_method_names_each_parameter(name):
    """A short docstring may do so in its text, or leave that to the summary of its class."""
    member, owner = MEMBERS[name], PUBLIC[name.rpartition(".")[0]]
    assert member.__doc__
    wanted = {each.name for each in make_api.parameters(member)}
    if "Parameters" in make_api.sections(member):
        assert listed(member, "Parameters") == wanted
    else:
        named = set(re.findall(r"\w+", f"{member.__doc__} {make_api.sections(owner)['']}"))
        assert wanted <= named | (CONVENTIONAL if issubclass(owner, BaseEstimator) else set())
