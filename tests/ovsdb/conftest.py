"""A connection to a real database, and a loop to call it on."""

import asyncio

import pytest

from portwright.ovsdb import Database


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield lambda awaitable: runner.run(asyncio.wait_for(awaitable, 60))


@pytest.fixture
def db(sandbox, run):
    database = run(Database.open(sandbox.rundir / "db.sock"))
    yield database
    database.close()
