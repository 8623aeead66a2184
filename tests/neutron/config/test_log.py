"""The log goes where the stock agent's settings and flags say."""

import logging
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from portwright.neutron.config import log as destinations
from tests.support.stock_files import setup_of

log = logging.getLogger("portwright.test")


@pytest.fixture(autouse=True)
def fresh_loggers(monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    yield
    logging.getLogger("portwright").setLevel(logging.NOTSET)


def test_a_log_dir_gets_a_file_of_the_programs_name_without_credentials(tmp_path, capsys):
    logging.getLogger().handlers.clear()  # As in the agent, which has none of pytest's.
    destinations.start_logging(setup_of("--debug", log_dir=tmp_path, use_stderr=False))
    log.debug("at rabbit://user:secret@broker/")
    assert "at rabbit://***@broker/" in (tmp_path / "portwright-neutron-agent.log").read_text()
    assert capsys.readouterr().err == ""


def test_a_log_file_is_within_the_log_dir_and_standard_error_has_the_lines_too(tmp_path, capsys):
    destinations.start_logging(setup_of(f"--log-dir={tmp_path}", log_file="l2.log"))
    log.debug("hidden")
    log.info("shown")
    assert (tmp_path / "l2.log").read_text() == (text := capsys.readouterr().err)
    assert text.split()[1:] == ["info", "shown"]


@pytest.mark.parametrize("setting", ["use_syslog", "use_journal"])
def test_the_system_log_gets_each_line_with_its_priority(setting, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(destinations.SOCKETS, setting, Path("log"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as daemon:
        daemon.bind("log")
        daemon.settimeout(30)
        destinations.start_logging(setup_of(syslog_log_facility="LOG_LOCAL0", **{setting: True}))
        log.error("heard")
        line = daemon.recv(1000)
    assert line.startswith(b"<131>portwright-neutron-agent: ")
    assert b"heard" in line
    assert capsys.readouterr().err == ""


def test_without_a_journal_the_log_stays_on_standard_error(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(destinations.SOCKETS, "use_journal", tmp_path / "none")
    destinations.start_logging(setup_of(use_journal=True, use_stderr=False))
    assert "use_journal: nothing listens" in capsys.readouterr().err


def test_preflight_finds_a_missing_log_dir_and_makes_no_file(tmp_path):
    assert destinations.obstacles(setup_of(log_dir=tmp_path)) == []
    (line,) = destinations.obstacles(setup_of(log_dir=tmp_path / "missing"))
    assert "cannot write" in line
    assert list(tmp_path.iterdir()) == []


def test_the_agent_tells_its_version():
    program = Path(sys.executable).with_name("portwright-neutron-agent")
    told = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
    assert told.stdout.split() == ["portwright-neutron-agent", version("portwright")]
