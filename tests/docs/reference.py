"""Writes the list of commands in docs/commands.md: python -m tests.docs.reference"""

import inspect
from pathlib import Path

import typer

from portwright.cli.app import build

PAGE = Path(__file__).parents[2] / "docs/commands.md"
_START, _END = "<!-- commands: start -->\n", "<!-- commands: end -->"
_SHARED = ("--json", "--socket")


def commands():
    sections = []
    for name, command in typer.main.get_command(build()).commands.items():
        usage, rows = [f"portwright {name}"], []
        for each in command.params:
            if not each.opts[0].startswith("-"):
                usage.append(words := each.metavar)
            elif each.opts[0] in _SHARED:
                usage.append(f"[{_option(each)}]")
                continue
            else:
                words = _option(each)
                usage.append(words if each.required else f"[{words}]")
            if each.help:
                rows.append(f"| `{words}` | {each.help} |".replace("NAME|", "NAME\\|"))
        table = "\n".join(["| Argument | Meaning |", "|---|---|", *rows]) if rows else ""
        parts = f"### {name}", f"`{' '.join(usage)}`", inspect.cleandoc(command.help), table
        sections.append("\n\n".join(filter(None, parts)))
    return _START + "\n\n".join(sections) + "\n" + _END


def _option(option):
    value = "" if option.is_flag else option.metavar or option.name.upper()
    return f"{option.opts[0]} {value}".strip()


if __name__ == "__main__":
    before, _, rest = PAGE.read_text().partition(_START)
    PAGE.write_text(before + commands() + rest.partition(_END)[2])
