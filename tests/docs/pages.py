"""Finds the examples in a Markdown page. docs/testing.md describes the marks."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/*/README.md")),
]
_BLOCK = re.compile(r"^((?: *<!-- test: .* -->\n)*)( *)```(\w*)\n((?s:.*?))^\2```$", re.MULTILINE)
_MARK = re.compile(r"<!-- test: (\w+),? ?(.*) -->")
_MARKS = {"skip", "file", "before", "fails", "excerpt"}
_NAMED = re.compile(r"# ([\w-]+\.(?:yaml|toml|py))\n")
# Times, numbers of flows and the datapath differ from run to run, or from release to release.
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d \d\d:\d\d:[\d.]+|[\d.,]+ m?s\b|[\d,]+ flows?\b|\b(?:system|netdev|dummy)\b"
)
# The sandbox has its own network and /run, but shares all other files with the machine.
_HARMLESS = {"portwright", "python", "pytest", "ip", "ovs-vsctl", "ovs-ofctl", "ovs-appctl"}
_HARMLESS |= {"cat", "cp", "curl", "echo", "grep", "head", "mkdir", "sed", "tail"}
_OUTSIDE = re.compile(r"(?<![\w./$}])(/(?:etc|home|lib|opt|root|srv|usr|var)\b|~/)")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    marks: dict[str, str]

    @property
    def file(self):
        named = _NAMED.match(self.text)
        return self.marks.get("file") or (named and named[1])

    def commands(self):
        """Each command, with the output that the page shows for it."""
        text = self.text.replace("\\\n", " ")
        if self.language != "console":
            return [(text, "")]
        return [part.partition("\n")[::2] for part in re.split(r"(?m)^\$ ", text)[1:]]


def blocks(page, text=None):
    text = page.read_text() if text is None else text
    for found in _BLOCK.finditer(text):
        place = f"{page.relative_to(ROOT)}:{text.count(chr(10), 0, found.start(3)) + 1}"
        marks = dict(_MARK.findall(found[1]))
        assert marks.keys() <= _MARKS, f"{place}: the marks are {sorted(_MARKS)}"
        assert marks.get("skip", "given"), f"{place}: say why it is skipped"
        yield Block(place, found[3], dedent(found[4]), marks)


def hazard(script):
    """Why a script must not be run by a test, if it must not."""
    if outside := _OUTSIDE.search(script):
        return f"it names {outside[1]}"
    for line in script.splitlines():
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        previous = ";"
        for word in words:
            if previous in (";", "|", "&&", "||", "&", "(") and word not in _HARMLESS:
                return f"it runs {word}"
            previous = word
    return None


def missing_line(shown, printed):
    """The first shown line that was not printed, in order. `...` stands for any text."""
    lines = iter(" ".join(line.split()) for line in printed.splitlines())
    for line in filter(None, (" ".join(line.split()) for line in shown.splitlines())):
        if line != "..." and not any(map(_pattern(line).fullmatch, lines)):
            return line
    return None


def _pattern(line):
    parts = (map(re.escape, _VARYING.split(part)) for part in line.split("..."))
    return re.compile(".*".join(f"(?:{_VARYING.pattern})".join(words) for words in parts))
