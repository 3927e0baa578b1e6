"""Writes api.md from the NumPy-style docstrings of every public name: `make api`."""

import inspect
import pkgutil
import re
import textwrap
from importlib import import_module
from pathlib import Path

import kernlogit as kl

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
<!-- Made from the docstrings by `make api`. Edit those, not this page. -->
# API reference

The examples assume `import numpy as np` and `import kernlogit as kl`. Names that start with an
underscore are private. A program written against the names here keeps working in later releases.
`kl.__version__` is the version."""
# The modules and packages whose names each part of the page holds.
PARTS = {
    "Fitting": ["_api.learn", "_api.fit", "_api.tune", "dask"],
    "Models": ["_api.model", "_api.explanation", "_api.posterior"],
    "Kernels": ["_kernels"],
    "The backend": ["_api.backend", "_gram.definite"],
    "Estimators": ["_api.estimators"],
    "Plots": ["plot._fits", "plot._columns"],
    "Warnings": ["_base.messages"],
}
# The sections that list entries, and the heading of their first column.
TABLES = {
    "Parameters": "Parameter",
    "Attributes": "Attribute",
    "Returns": "Returns",
    "Raises": "Raises",
    "Warns": "Warns",
}
WIDTH = 100


def public_names():
    """Every public function and class, by its name after `kl.`."""
    found = {name: getattr(kl, name) for name in (*kl.__all__, *kl._ESTIMATORS)}
    for _, module_name, _ in pkgutil.iter_modules(kl.__path__):
        if not module_name.startswith("_"):
            module = import_module(f"kernlogit.{module_name}")
            found |= {f"{module_name}.{name}": getattr(module, name) for name in module.__all__}
    return {name: thing for name, thing in found.items() if callable(thing)}


PUBLIC = public_names()


def members(thing):
    """A class's public methods and properties, but for those of a public or a foreign base."""
    found = {}
    for base in getattr(thing, "__mro__", ()):
        if base is not thing and base in PUBLIC.values():
            break
        if base.__module__.startswith("kernlogit."):
            for name in vars(base):
                member = inspect.getattr_static(thing, name)
                member = getattr(member, "__func__", member)  # a class method's own function
                shown = name == "__call__" or not name.startswith("_")
                if shown and (inspect.isfunction(member) or isinstance(member, property)):
                    found.setdefault(name, member)
    return found


def is_called(thing):
    """Whether users call it. They do not call a property, a warning, or the class of a result."""
    if not inspect.isclass(thing):
        return callable(thing)
    if "Parameters" in sections(thing):
        return True
    makers = [each for own in PUBLIC.values() for each in (own, *members(own).values())]
    results = {
        str(inspect.signature(maker).return_annotation).rpartition(".")[2]
        for maker in makers
        if inspect.isfunction(maker)
    }
    return not (issubclass(thing, Warning) or thing.__name__ in results)


def parameters(thing):
    found = inspect.signature(thing).parameters.values() if is_called(thing) else ()
    return [each.replace(annotation=each.empty) for each in found if each.name != "self"]


def sections(thing):
    """The text under each heading of a docstring. The summary's heading is the empty string."""
    parts = ["", *re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(thing.__doc__), flags=re.M)]
    return {heading: text.strip() for heading, text in zip(parts[::2], parts[1::2], strict=True)}


def entries(text):
    """The names, the type and the meaning of each entry in a section such as Parameters."""
    for entry in re.split(r"\n(?=\S)", text):
        head, _, meaning = entry.partition("\n")
        names, _, kind = head.partition(" : ")
        yield names, kind, " ".join(meaning.split())


def link(name):
    return f"[`{name}`](#{name.lower().replace('.', '')})"


def markdown(text):
    """Literals become code, and public names become links."""

    def convert(match):
        name = (match[2] or "").removeprefix("kernlogit.")
        return link(name) if name in PUBLIC else f"`{match[1] or match[2]}`"

    return re.sub(r"``(.+?)``|`(.+?)`", convert, text, flags=re.S)


def table(heading, text):
    rows = [(f"`{names}`", kind, meaning) for names, kind, meaning in entries(text)]
    if heading not in ("Parameter", "Attribute") and not any(kind for _, kind, _ in rows):
        lines = (f"{heading} {names}. {meaning}".strip() for names, _, meaning in rows)
        return markdown("\n".join(lines))
    rows = [(heading, "Type", "Meaning"), ("---",) * 3, *rows]
    cells = ([markdown(cell).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def describe(called_as, thing):
    """The paragraphs for one function, class, method or property."""
    if is_called(thing):
        call = f"{called_as}{inspect.Signature(parameters(thing))}"
        yield textwrap.fill(call, WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
    elif inspect.isclass(thing) and issubclass(thing, Warning):
        yield f"A subclass of `{thing.__base__.__name__}`."
    for heading, text in sections(thing).items():
        if heading in TABLES:
            yield table(TABLES[heading], text)
        elif heading == "Examples":
            yield f"```pycon\n{text}\n```"
        elif heading == "References":
            yield from (f"See {' '.join(work.split())}" for work in text.split("\n\n"))
        else:
            yield markdown(text)


def describe_members(name, thing, owners):
    """`owners` holds the class under which each member has been described already."""
    shared = {}
    for member_name, member in members(thing).items():
        if (owner := owners.setdefault(member, name)) != name:
            shared.setdefault(owner, []).append(f"`{member_name}`")
    for owner, names in shared.items():
        yield f"It shares {', '.join(names)} with {link(owner)}."
    for member_name, member in members(thing).items():
        if owners[member] == name:
            yield f"#### `{name}.{member_name}`"
            called_as = name.lower() if member_name == "__call__" else member_name
            yield from describe(called_as, member)


def parts():
    """The names in each part of the page, in the order of the source."""
    titles = {f"kernlogit.{home}": title for title, homes in PARTS.items() for home in homes}

    def home(name):
        (found,) = (each for each in titles if PUBLIC[name].__module__.startswith(each))
        return found

    def place(name):
        line = inspect.getsourcelines(PUBLIC[name])[1]
        return list(titles).index(home(name)), PUBLIC[name].__module__, line

    found = {}
    for name in sorted(PUBLIC, key=place):
        found.setdefault(titles[home(name)], []).append(name)
    return found


def page():
    contents, owners = parts(), {}
    index = (f"- {title}: {', '.join(map(link, names))}" for title, names in contents.items())
    paragraphs = [INTRODUCTION, "\n".join(index)]
    for title, names in contents.items():
        paragraphs.append(f"## {title}")
        for name in names:
            paragraphs += [f"### `{name}`", *describe(f"kl.{name}", PUBLIC[name])]
            paragraphs += describe_members(name, PUBLIC[name], owners)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
