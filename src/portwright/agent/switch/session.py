"""The states of the agent's hold on the bridge, and what the reconciler does next. No I/O."""

from enum import Enum, auto
from typing import NamedTuple


class State(Enum):
    """Where the agent stands with the bridge."""

    # It has never reached the bridge, and has compiled nothing.
    STARTING = auto()
    # It is reading the bridge's flows, and writing the first bundle.
    TAKING_OVER = auto()
    # Ports work, and the stored state is loading as fast as the switch takes it.
    REPLAYING = auto()
    # The switch has had the whole state, and follows each change.
    STEADY = auto()
    # The connection is lost. The switch may or may not have kept its flows.
    DISCONNECTED = auto()


class Event(Enum):
    """What moves the agent from one state to the next."""

    CONNECTED = auto()
    TOOK_OVER = auto()
    REPLAYED = auto()
    LOST = auto()


TRANSITIONS = {
    (State.STARTING, Event.CONNECTED): State.TAKING_OVER,
    (State.DISCONNECTED, Event.CONNECTED): State.TAKING_OVER,
    (State.TAKING_OVER, Event.TOOK_OVER): State.REPLAYING,
    (State.REPLAYING, Event.REPLAYED): State.STEADY,
    (State.TAKING_OVER, Event.LOST): State.DISCONNECTED,
    (State.REPLAYING, Event.LOST): State.DISCONNECTED,
    (State.STEADY, Event.LOST): State.DISCONNECTED,
}


class Work(NamedTuple):
    """What is waiting for the reconciler."""

    urgent: bool
    queued: bool
    chunk_in_flight: bool
    repair_due: bool
    repair_overdue: bool


class Step(Enum):
    """One turn of the reconciler."""

    AWAIT_CHUNK = auto()
    END_REPLAY = auto()
    PROVIDER_LANE = auto()
    REPAIR_DRIFT = auto()
    LOAD_CHUNK = auto()
    REST = auto()


def next_step(state: State, work: Work) -> Step:
    """New ports go first, then drift repair, then a chunk of the queue.

    Only another chunk is compiled while one is in flight. A repair that is overdue goes ahead of
    new ports, or a stream of them could keep a foreign flow in place.
    """
    if work.chunk_in_flight and (work.urgent or work.repair_due or not work.queued):
        return Step.AWAIT_CHUNK
    if state is State.REPLAYING and not work.queued:
        return Step.END_REPLAY
    if work.urgent and not work.repair_overdue:
        return Step.PROVIDER_LANE
    if work.repair_due:
        return Step.REPAIR_DRIFT
    return Step.LOAD_CHUNK if work.queued else Step.REST
