"""Write api.md from the docstrings of the public names: python docs/make_api.py"""

import inspect
from importlib import import_module
from pathlib import Path

import docstring_parser

PAGE = Path(__file__).with_name("api.md")
MODULES = (
    "kiii_torch",
    "kiii_torch.features",
    "kiii_torch.estimators",
    "kiii_torch.analysis",
    "kiii_torch.texture",
)
INTRODUCTION = """# API reference

`docs/make_api.py` makes this page from the docstrings, and the tests run its examples. They assume
`import torch`, `import numpy as np` and `from kiii_torch import *`, and that the name which they
describe has been imported."""


def ours(thing):
    return getattr(thing, "__module__", "").startswith("kiii_torch")


def signature(name, function):
    """The call, without annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def items(title, entries):
    """A list of arguments or attributes under its title, or nothing if there are none."""
    lines = [f"- `{entry.arg_name}`: {' '.join(entry.description.split())}" for entry in entries]
    return lines and "\n".join([f"{title}:\n", *lines])


def text(thing):
    """A docstring as Markdown."""
    parsed = docstring_parser.parse(inspect.getdoc(thing), docstring_parser.Style.GOOGLE)
    parts = [
        parsed.short_description,
        parsed.long_description,
        items("Arguments", [p for p in parsed.params if p.args[0] == "param"]),
        items("Attributes", [p for p in parsed.params if p.args[0] == "attribute"]),
        parsed.returns and f"Returns: {' '.join(parsed.returns.description.split())}",
        *(f"Raises `{error.type_name}`: {error.description}" for error in parsed.raises),
    ]
    examples = [f"```pycon\n{example.description}\n```" for example in parsed.examples]
    return "\n\n".join([*(part.replace("``", "`") for part in parts if part), *examples])


def members(kind, described):
    """The documented methods and properties of a class, but for those of a base that has a page."""
    seen = set()
    for base in filter(ours, kind.__mro__):
        if base is not kind and base in described:
            break
        for name in sorted(set(vars(base)) - seen):
            member = getattr(kind, name, None)
            function = getattr(member, "fget", member)
            if (
                not name.startswith("_")
                and ours(function)
                and function.__doc__
                and callable(function)
            ):
                seen.add(name)
                yield (
                    f"`.{name}`" if function is not member else signature(f".{name}", function),
                    function,
                )


def index(names):
    """Links to some headings. The function spectrum comes after the class, as #spectrum-1."""
    anchors = [n.lower() + ("-1" if n.islower() and n.title() in names else "") for n in names]
    return ", ".join(f"[{name}](#{anchor})" for name, anchor in zip(names, anchors))


def page():
    parts, described = [INTRODUCTION], set()
    public = {m: {n: getattr(m, n) for n in sorted(m.__all__)} for m in map(import_module, MODULES)}
    classes = {t for things in public.values() for t in things.values() if inspect.isclass(t)}
    for module, things in public.items():
        new = {n: t for n, t in things.items() if callable(t) and t not in described}
        parts += [f"## {module.__name__}", index(new)]
        described.update(new.values())
        for name, thing in new.items():
            parts += [f"### {name}", signature(name, thing), text(thing)]
            for heading, function in members(thing, classes) if thing in classes else ():
                parts.append(f"**{heading}** {text(function)}")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
