"""The targets of `make fuzz` on seeded random changes to their seeds, without Atheris."""

import random

import pytest

from fuzz.targets import TARGETS

ROUNDS = {"dhcp": 5000, "dhcp-option": 3000, "openflow": 5000, "ovsdb": 3000, "state": 500}


def mutated(data, chance):
    for _ in range(chance.randint(1, 3)):
        at, source = (chance.randrange(len(data) + 1) for _ in range(2))
        piece = chance.choice((chance.randbytes(1), data[source : source + chance.randrange(9)]))
        data = data[:at] + piece + data[at + chance.choice((0, 1, len(piece))) :]
    return data


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_fails_only_in_its_declared_way(name):
    (target, make_seeds), chance = TARGETS[name], random.Random(1)
    seeds = make_seeds()
    for data in (*seeds, *(mutated(chance.choice(seeds), chance) for _ in range(ROUNDS[name]))):
        try:
            target(data)
        except Exception as error:
            error.add_note(f"the input was {data!r}")
            raise
