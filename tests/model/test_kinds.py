"""A feature's kind of object is read, checked and stored as the core's are."""

from typing import Annotated, Literal

import jsonschema
import msgspec
import pytest

from portwright.agent.config import Config
from portwright.agent.dataplane.snapshot import Snapshot
from portwright.agent.state.store import Store
from portwright.model import (
    Change,
    Id,
    InvalidState,
    IpPrefix,
    IpProtocol,
    MacAddress,
    Network,
    Object,
    State,
    check_change,
    encode_document,
    json_schema,
    kinds,
    parse_leniently,
    read_documents,
    register_kind,
)


class Hop(msgspec.Struct, frozen=True):
    mac: MacAddress


class Detour(Object, frozen=True):
    section = "detours"
    noun = "detour"
    ignored = ("status",)

    network_id: Id
    side: Literal["IN", "OUT"] = "IN"
    prefixes: tuple[IpPrefix, ...] = ()
    protocol: IpProtocol = None
    weight: Annotated[int, msgspec.Meta(ge=1, le=9)] | None = None
    hops: tuple[Hop, ...] = ()

    def __post_init__(self):
        if self.side == "OUT" and not self.prefixes:
            raise ValueError("prefixes: is required for side OUT")

    def references(self):
        return {("networks", self.network_id): "network_id"}


class Sighting(Object, frozen=True):
    section = "sightings"
    noun = "sighting"
    in_files = False

    def references(self):
        return {("networks", "n"): "id"}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    list(kinds.TYPES)
    monkeypatch.setattr(kinds, "_registered", dict(kinds._registered))
    register_kind(Detour)
    register_kind(Sighting)


def read(text):
    return read_documents([("f.yaml", text.encode())])


def test_values_are_canonical_and_survive_a_round_trip():
    (value,) = read("""
        detours:
          - {id: 007, network_id: 1, side: out, prefixes: [10.0.0.9/8], protocol: TCP, weight: "3",
             hops: [{mac: FA-16-3E-00-00-01}], status: ACTIVE, tenant_id: t}
    """).objects
    hops = (Hop("fa:16:3e:00:00:01"),)
    assert value == Detour("007", "1", "OUT", ("10.0.0.0/8",), 6, 3, hops, project_id="t")
    encoded = encode_document([value, Sighting("s")])
    assert read(encoded.decode()).objects == (value,)
    jsonschema.validate(msgspec.json.decode(encoded), json_schema())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("weight: 10", "f.yaml:4: detour 'd', weight: 10 is not between 1 and 9"),
        ("wieght: 1", "f.yaml:4: detour 'd', wieght: unknown key; did you mean 'weight'?"),
        ("prefixes: [x]", "f.yaml:4: detour 'd', prefixes[0]: 'x' is not an IP address"),
        ("hops: [{}]", "f.yaml:4: detour 'd', hops[0].mac: is required"),
        ("side: OUT", "f.yaml:2: detour 'd', prefixes: is required for side OUT"),
    ],
)
def test_an_error_has_its_file_line_and_field(line, message):
    with pytest.raises(InvalidState) as raised:
        read(f"detours:\n- id: d\n  network_id: n\n  {line}\n")
    assert str(raised.value) == message


def test_a_lenient_parse_makes_an_object_with_a_fault():
    assert parse_leniently("detours", {"id": "d", "side": "OUT", "other": 1}) == Detour(
        "d", "", "OUT", fault="network_id: is required"
    )
    value = parse_leniently("detours", {"id": "d", "network_id": "n", "side": "OUT"})
    assert value.fault == "prefixes: is required for side OUT"


def test_references_are_checked():
    (problem,) = check_change(State(), Change((Detour("d", "n"),)))
    assert str(problem) == "detour 'd', network_id: network 'n' does not exist"
    state = State([Network("n"), Detour("d", "n")])
    (problem,) = check_change(state, Change(remove=(("networks", "n"),)))
    assert str(problem) == "network 'n': is still in use by detour 'd'"


def test_a_kind_that_is_not_in_files_is_neither_read_nor_pruned_nor_in_the_way():
    with pytest.raises(InvalidState, match="sightings: unknown key"):
        read("sightings: [{id: s}]")
    assert "sightings" not in json_schema()["properties"]
    state = State([Network("n"), Detour("d", "n"), Sighting("s")])
    change = state.change_to([], prune=True)
    assert change.remove == (("networks", "n"), ("detours", "d"))
    assert check_change(state, change) == []


def test_a_section_has_one_owner():
    class Thief(Object, frozen=True):
        section = "ports"
        noun = "thief"

    with pytest.raises(ValueError, match="'ports' belongs to Port"):
        register_kind(Thief)


def test_a_snapshot_holds_every_kind():
    sections = {"detours": [Detour("d", "n")], "sightings": [Sighting("s")]}
    snapshot = Snapshot.decode(Snapshot(Config(), [], {}, **sections).encode())
    assert snapshot.objects == [Detour("d", "n"), Sighting("s")]


def test_the_store_keeps_the_objects_of_a_feature_that_is_away(tmp_path):
    store = Store(tmp_path)
    store.save(Change((Network("n"), Detour("d", "n"))), {})
    del kinds._registered["detours"]
    state = State(store.load().objects)
    assert list(state) == [Network("n")]
    store.save(state.change_to([], prune=True), {})
    register_kind(Detour)
    assert store.load().objects == [Detour("d", "n")]
    store.close()


def test_a_stored_object_that_its_feature_no_longer_understands_gets_a_fault(tmp_path):
    class Newer(Object, frozen=True):
        section = "detours"
        noun = "detour"
        gateway: Id

    store = Store(tmp_path)
    store.save(Change((Detour("d", "n"),)), {})
    kinds._registered["detours"] = Newer
    assert store.load().objects == [Newer("d", "", fault="gateway: is required")]
    store.close()
