"""The dataplane without the engine, so that a test chooses every bundle."""

import json

from portwright.agent.config import Config, ProviderSettings
from portwright.agent.dataplane.dataplane import Dataplane
from portwright.agent.dataplane.deferred_queue import CHUNK
from portwright.agent.features.loading import load_features
from portwright.model import Change, parse_document_leniently
from portwright.policy import PolicyIndex


class Stepper:
    """`send` is given each bundle and the layout. Without it there is no switch."""

    def __init__(self, send=None, cap=256, stored=None, loaded=None):
        config = Config(host="here", provider=ProviderSettings(max_flows=cap))
        self.allotments = dict(stored or {})
        self.loaded = loaded or load_features(config)
        self.dataplane = Dataplane(config, self.loaded, PolicyIndex(), ids=self.allotments)
        self.manager, self.planner = self.dataplane.manager, self.dataplane.planner
        self.devices = {}
        self._send = send

    def submit(self, document, prune=False):
        objects = parse_document_leniently(json.dumps(document).encode())
        self.dataplane.apply(self.dataplane.state.change_to(objects, prune=prune))

    def plug(self, **ofports):
        """An ofport of `None` unplugs."""
        self.devices |= ofports
        for id_, ofport in ofports.items():
            self.planner.set_device(id_, ofport)

    @property
    def busy(self):
        return self.dataplane.has_urgent or self.dataplane.has_queued

    def step(self, flows=CHUNK):
        """Sends the next bundle, and returns how many flows it changes."""
        manager = self.manager
        if self.dataplane.has_queued and not self.dataplane.has_urgent:
            # As in the agent, a chunk is compiled in steps.
            for step in manager.steps(self.dataplane.next_chunk(flows)[0]):
                step()
        else:
            self.dataplane.step(flows)
        update = manager.pending()
        if self._send:
            self._send(update, manager.layout)
        manager.confirm()
        journal = self.allotments | manager.take_journal()
        self.allotments = {name: number for name, number in journal.items() if number is not None}
        return len(update.flows)

    def finish(self):
        """Steps until nothing is left, and returns the size of each bundle."""
        sizes = []
        while self.busy:
            sizes.append(self.step())
        return sizes

    def phase(self, id_):
        return self.planner.ports[id_].phase if id_ in self.planner.ports else None

    @property
    def flows(self):
        return dict(self.manager.compiler.flows)

    def fresh_compile(self):
        """The flows of a new agent that has the same state, devices and allotments."""
        fresh = Stepper(stored=self.allotments, loaded=self.loaded)
        fresh.dataplane.apply(Change(tuple(self.dataplane.state)))
        fresh.plug(**self.devices)
        fresh.finish()
        return fresh.flows
