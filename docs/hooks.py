"""For mkdocs: the README becomes the first page, and the reference lists every public name."""

import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File

PACKAGES = [f"graphemb{part}" for part in ("", ".nn", ".evaluate", ".sampling", ".plot", ".train")]


class ReferenceFormatter(griffe.Extension):
    """Formats doctests as code blocks, and omits attributes, which class docstrings list."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            example_pattern = r"(?m)^>>> .*(\n.+)*"
            obj.docstring.value = re.sub(
                example_pattern, r"```pycon\n\g<0>\n```", obj.docstring.value
            )

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        for name, member in list(cls.members.items()):
            if member.is_alias or (member.is_attribute and "property" not in member.labels):
                cls.del_member(name)


def on_files(files: Any, config: Any) -> Any:
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    # The site contains only docs/, so links to other repository files become plain text.
    index_page = re.sub(r"\[([^]]+)\]\((?!docs/|http|#)[^)]+\)", r"\1", readme).replace(
        "](docs/", "]("
    )
    files.append(File.generated(config, "index.md", content=index_page))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri != "reference.md":
        return markdown
    lines, seen = [markdown], set()
    for package in map(import_module, PACKAGES):
        lines.append(f"## {package.__name__}")
        defined_names = (
            name
            for name, value in vars(package).items()
            if inspect.getmodule(value) is package and name[0] != "_"
        )
        for name in sorted(getattr(package, "__all__", defined_names)):
            member = getattr(package, name)
            if (inspect.isclass(member) or inspect.isfunction(member)) and member not in seen:
                seen.add(member)
                lines.append(f"::: {member.__module__}.{member.__name__}")
    return "\n\n".join(lines)
