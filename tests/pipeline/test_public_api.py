"""The public names are documented, and the built-in functions need no others."""

import ast
import re

from portwright import pipeline
from tests.pipeline.lab import EXAMPLE, ROOT

FUNCTIONS = ROOT / "src/portwright/functions"


def imports(path):
    """The full name of everything that a module takes from Portwright."""
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = ["portwright", "functions"][: 3 - node.level] if node.level else []
            names += [".".join(filter(None, (*package, node.module, a.name))) for a in node.names]
    return {name.removeprefix("portwright.") for name in names if name.startswith("portwright")}


PUBLIC = {f"pipeline.{name}" for name in pipeline.__all__}


def test_the_reference_names_every_export():
    code = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/pipeline.md").read_text()))
    assert set(pipeline.__all__) <= set(re.findall(r"\w+", code))


def test_built_in_functions_use_only_the_public_names():
    used = {name for path in FUNCTIONS.glob("*.py") for name in imports(path)}
    assert set() < {name for name in used if name.startswith("pipeline")} <= PUBLIC


def test_the_example_uses_only_the_public_names():
    assert set() < imports(EXAMPLE / "service_chain.py") <= PUBLIC


def test_the_dscp_function_is_under_40_lines():
    assert len((FUNCTIONS.parent / "features/qos/dscp.py").read_text().splitlines()) < 40
