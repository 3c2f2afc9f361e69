"""Griffe's extension: NumPy-style docstrings become Markdown.

Griffe's own parser reads a shape as a type, and repeats the text of `a, b : shape` under each name.
"""

import re
from typing import Any

import griffe

SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n((?:.+\n?)+)", re.MULTILINE)
ENTRY = re.compile(r"^(\S.*?)(?: : (.*))?$((?:\n .*)*)", re.MULTILINE)


def item(entry: re.Match[str]) -> str:
    names, kind, text = entry.groups()
    return f"- `{names}`" + (f": {kind}" if kind else "") + (f"<br>{text.strip()}" if text else "")


def section(found: re.Match[str]) -> str:
    title, body = found.groups()
    return f"**{title}**\n\n" + (body if title == "Notes" else ENTRY.sub(item, body))


class AsMarkdown(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = SECTION.sub(section, obj.docstring.value)

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        """Drop an attribute with neither a type nor a docstring, which would show only its name."""
        for name, member in list(cls.members.items()):
            if isinstance(member, griffe.Attribute) and not (member.docstring or member.annotation):
                del cls.members[name]
