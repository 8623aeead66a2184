"""Runs the commands and examples of every page, in the page's order, beside a real agent."""

import json
import re
import shutil
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import pytest

from portwright.agent.config import Config, convert
from portwright.model import read_documents
from portwright.testing import Sandbox
from tests.docs import reference
from tests.docs.pages import PAGES, ROOT, blocks, hazard, missing_line

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
_SHELLS = ("sh", "bash", "console")


def check_settings(text):
    values = tomllib.loads(text)
    if "project" not in values:  # That one is a pyproject.toml.
        convert(values, Config, "the example")


_READERS = {
    "yaml": lambda text: read_documents([("the example", text.encode())]),
    "toml": check_settings,
    "json": json.loads,
    "xml": ElementTree.fromstring,
}


class Reader:
    """Does what a page says, in an empty folder. The sandbox starts at the first command."""

    def __init__(self, page, folder, cleanup):
        self._folder, self._cleanup, self._box = folder, cleanup, None
        if page.parent.parent.name == "examples":
            shutil.copytree(page.parent, folder, dirs_exist_ok=True)

    def follow(self, block):
        if "skip" in block.marks:
            return
        if "before" in block.marks:
            self._run(block.marks["before"])
        if block.file:
            (self._folder / block.file).write_text(block.text)
        if "excerpt" in block.marks:
            whole = (ROOT / block.marks["excerpt"]).read_text()
            assert missing_line(block.text, whole) is None
        elif block.language in _READERS:
            _READERS[block.language](block.text)
        elif block.language == "python" and not block.file:
            (self._folder / "example.py").write_text(block.text)
            self._run("python example.py")
        elif block.language in _SHELLS:
            for command, shown in block.commands():
                printed = self._run(command, may_fail="fails" in block.marks)
                line = missing_line(shown, printed)
                assert line is None, f"`{command}` did not print {line!r}, but:\n{printed}"

    def _run(self, script, may_fail=False):
        assert (why := hazard(script)) is None, f"{why}; mark the block with `test: skip, REASON`"
        if self._box is None:
            self._box = self._cleanup.enter_context(Sandbox())
            self._box.start_agent()
        start = 'exec 2>&1; cd "$1"; export HOME=$1 PATH=$2:$PATH:/usr/sbin:/sbin REPO=$3\n'
        places = self._folder, Path(sys.executable).parent, ROOT
        shell = "bash", "-ec", start + script, "bash", *places
        result = self._box.run(*shell, check=False, timeout=240)
        assert may_fail or result.returncode == 0, f"`{script}` failed:\n{result.stdout}"
        return result.stdout


def follow(page, folder, text=None):
    with ExitStack() as cleanup:
        reader = Reader(page, folder, cleanup)
        for block in blocks(page, text):
            try:
                reader.follow(block)
            except Exception as error:
                error.add_note(f"in the block at {block.place}")
                raise


@each_page
@pytest.mark.slow
def test_the_page_s_examples_work(page, tmp_path):
    follow(page, tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```console\n$ echo allow 22\nallow 23\n```", "did not print 'allow 23'"),
        ("```sh\ngrep x missing\necho\n```", "failed"),
        ("```sh\necho | systemctl status\n```", "it runs systemctl"),
        ("```sh\necho /etc/portwright\n```", "it names /etc"),
        ("```yaml\nprots: []\n```", "unknown key"),
        ("```toml\nbrigde = 'x'\n```", "unknown setting"),
    ],
)
def test_a_wrong_or_hazardous_example_is_noticed(text, cause, tmp_path):
    with pytest.raises(Exception, match=cause):
        follow(ROOT / "README.md", tmp_path, text)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_the_page_s_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_reference_has_every_command_option_and_route():
    text = reference.PAGE.read_text()
    assert reference.commands() in text, "run: python -m tests.docs.reference"
    source = "".join(path.read_text() for path in (ROOT / "src/portwright/agent").rglob("*.py"))
    routes = re.findall(r'web\.(get|post)\("([^"]+)"', source)
    documented = re.findall(r"(?m)^\| `(GET|POST) ([^`]+)`", text)
    assert sorted(documented) == sorted((method.upper(), path) for method, path in routes)
