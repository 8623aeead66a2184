"""`report`: its data, and its page as a real browser lays it out."""

import json
import os
import re
import shutil
from html import unescape

import pytest

from portwright.cli.commands.report.page import page
from tests.support.states import allow, group, open_group, port, state

HOSTILE = "<img src=x onerror=\"document.title='run'\">'&amp;\x1b[2J é"
# The page allows no script, so another page looks at it through a frame.
_INSPECTOR = """<iframe src="report.html" width="1200" height="3000"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = query => [...page.querySelectorAll(query)];
  const box = element => element.getBoundingClientRect().toJSON();
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    foreign: all("img, script, link, iframe, [src], [href]").length,
    loaded: frames[0].performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    matrix: all("#reach tbody tr").map(row => [...row.cells].map(cell => cell.innerText)),
    bars: all(".bar span").map(bar => box(bar).width),
    nodes: all(".function").map(node => ({
      name: node.querySelector(".name").textContent,
      frame: box(node.querySelector("rect")),
      right: Math.max(...[...node.querySelectorAll("text")].map(text => box(text).right)),
    })),
  });
}</script>"""


def test_a_large_network_is_listed_and_a_bad_path_is_named(agent, tmp_path):
    ports = (port(f"p{n:02}", "open", number=n) for n in range(1, 13))
    agent.apply(state(open_group(), *ports))
    data = json.loads(agent.cli("report", "--json").stdout)
    assert data["reach"]["pairs"]["p01"]["p12"] == ["everything", "everything over IPv6"]
    assert "<td>p12</td><td>everything, everything over IPv6</td>" in page(data)
    result = agent.cli("report", "-o", tmp_path / "missing/report.html")
    assert (result.returncode, "cannot write" in result.stderr) == (1, True)


def test_the_matrix_has_other_hosts_ports_and_admits_what_it_cannot_know(agent):
    db = group("db", allow("ingress", "tcp", 5432))
    away = port("c", "db", **{"binding:host_id": "node-2"})
    agent.apply(state(open_group(), db, port("a", "open"), port("b", "open", fixed_ips=[]), away))
    data = json.loads(agent.cli("report", "--json").stdout)
    pairs = data["reach"]["pairs"]
    assert (pairs["a"]["c"], pairs["c"]) == (["tcp port 5432"], {})
    assert pairs["a"]["b"] == pairs["b"]["a"] == ["unknown, because one of them has no fixed IP"]
    assert "c on node-2" in page(data)


def test_a_restart_draws_no_timeline(sandbox, agent):
    agent.apply(state(open_group(), port("a", "open")))
    sandbox.add_wire("a")
    agent.wait_for("a", "complete")
    assert "width:100.0%" in page(json.loads(agent.cli("report", "--json").stdout))
    agent.stop()
    agent.start()
    agent.wait_for("a", "complete")
    text = page(json.loads(agent.cli("report", "--json").stdout))
    assert '<td class="time">not timed</td>' in text
    assert "width:100.0%" not in text


@pytest.mark.slow
def test_a_browser_shows_the_page_whole_and_names_as_text(sandbox, agent, tmp_path):
    db = group("db", allow("ingress", "tcp", 5432, remote_group_id="open"))
    agent.apply(state(open_group(), db, port("a", "open", name=HOSTILE), port("b", "db")))
    sandbox.add_wire("a")
    agent.wait_for("a", "complete")
    assert agent.cli("report", "-o", tmp_path / "report.html").returncode == 0
    (tmp_path / "inspector.html").write_text(_INSPECTOR)
    chromium = shutil.which("chromium")
    assert chromium, "install Chromium, or run `make test-full`"
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    address = (tmp_path / "inspector.html").as_uri()
    dom = sandbox.run(chromium, *flags, "--dump-dom", address, timeout=240).stdout
    seen = json.loads(unescape(re.search("<pre>(.*?)</pre>", dom)[1]))

    assert seen["title"].startswith("Portwright on ")
    assert (seen["foreign"], seen["loaded"], seen["overflow"]) == (0, 0, 0)
    name = HOSTILE.replace("\x1b", "\\x1b")
    assert seen["matrix"] == [[f"{name} (a)", "", "tcp port 5432"], ["b", "nothing", ""]]
    assert len(seen["bars"]) == 1
    assert seen["bars"][0] > 100
    functions = agent.request("GET", "/v1/pipeline")["functions"]
    assert [node["name"] for node in seen["nodes"]] == [f["name"] for f in functions]
    assert all(node["right"] < node["frame"]["right"] for node in seen["nodes"])
    corners = {(node["frame"]["left"], node["frame"]["top"]) for node in seen["nodes"]}
    assert len(corners) == len(functions)
