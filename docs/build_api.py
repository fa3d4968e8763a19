"""Write api.md from the docstrings of the public names."""

import re
from pathlib import Path

import griffe

PAGE = Path(__file__).with_name("api.md")
SECTION_TITLES = {
    "parameters": "Arguments",
    "attributes": "Attributes",
    "returns": "Returns",
    "raises": "Raises",
}


def convert_markup(text):
    """Convert reStructuredText literals and formulas to Markdown."""
    text = re.sub(r"^\.\. math::\s+(.*(?:\n {3,}.*)*)", r"$$\1$$", text, flags=re.MULTILINE)
    return re.sub(r":math:`(.*?)`", r"$\1$", text).replace("``", "`")


def parse_docstring(item):
    """Return the sections of a docstring. A class also gets the arguments and attributes of its bases."""
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    owners = [item, *item.mro()] if item.is_class else [item]
    sections, entries = [], {}
    for owner in (owner for owner in owners if owner.docstring):
        for section in owner.docstring.parse("google", **options):
            kind = section.kind.value
            if kind not in SECTION_TITLES:
                sections += [section.value] if owner is item and kind == "text" else []
                continue
            for entry in section.value:
                name = str(entry.annotation) if kind == "raises" else entry.name
                if kind != "parameters" or name.lstrip("*") in item.parameters or owner is item:
                    entries.setdefault(kind, {}).setdefault(name, " ".join(entry.description.split()))
    for kind, title in SECTION_TITLES.items():
        if lines := [
            f"- `{name}`: {text}" if name else f"- {text}" for name, text in entries.get(kind, {}).items()
        ]:
            sections.append("\n".join([f"{title}:", "", *lines]))
    return [convert_markup(section) for section in sections]


def format_signature(item):
    names = []
    for parameter in item.parameters:
        kind = parameter.kind
        if kind is griffe.ParameterKind.keyword_only and not any(name.startswith("*") for name in names):
            names.append("*")
        if kind in (griffe.ParameterKind.var_positional, griffe.ParameterKind.var_keyword):
            names.append(("*" if kind is griffe.ParameterKind.var_positional else "**") + parameter.name)
        elif parameter.name not in ("self", "cls"):
            names.append(parameter.name + ("" if parameter.default is None else f"={parameter.default}"))
    return f"({', '.join(names)})"


def render_item(name, item, heading):
    yield heading
    if item.is_function or (item.is_class and item.parameters):
        yield f"```text\n{name}{format_signature(item)}\n```"
    yield from parse_docstring(item)
    for member_name, member in sorted(item.all_members.items()) if item.is_class else ():
        if not member_name.startswith("_") and member.docstring:
            yield from render_item(f"{item.name}.{member_name}", member, f"#### `{member_name}`")


def render_module(module):
    members = {name: module[name] for name in sorted(map(str, module.exports), key=str.lower)}
    yield from render_item(module.path, module, f"## `{module.path}`")
    for name, item in members.items():
        if not item.is_module:
            target = item.final_target if item.is_alias else item
            yield from render_item(f"{module.path}.{name}", target, f"### `{module.path}.{name}`")
    for item in members.values():
        if item.is_module and item.exports:
            yield from render_module(item)


def build_page():
    package = griffe.load(
        "qphn", search_paths=[PAGE.parents[1]], resolve_aliases=True, resolve_external=False
    )
    sections = [*render_module(package), *render_module(package["backends.base"])]
    return (
        "\n\n".join(["# API reference", "Built from the docstrings by `docs/build_api.py`.", *sections])
        + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(build_page(), encoding="utf-8")
