"""The planner and the flow manager without the engine, so that a test chooses every bundle."""

import json

from portwright.agent.config import Config
from portwright.agent.dataplane.deferred_queue import CHUNK
from portwright.agent.dataplane.planner import Planner
from portwright.agent.extensions import load_functions
from portwright.model import Change, salvage_document
from portwright.pipeline.manager.manager import Manager
from portwright.policy import Directory, ProviderChooser

_CONFIG = Config(host="here")


class Stepper:
    """`send` is given each bundle and the layout. Without it there is no switch."""

    def __init__(self, send=None, cap=256, stored=None):
        self.allotments = dict(stored or {})
        self.manager = Manager(load_functions(_CONFIG), self.allotments)
        self.planner = Planner(Directory(), ProviderChooser(cap=cap), _CONFIG.is_local)
        self.devices = {}
        self._send = send

    def submit(self, document, prune=False):
        objects = salvage_document(json.dumps(document).encode())
        self.planner.apply(self.planner.directory.state.change_to(objects, prune=prune))

    def plug(self, **ofports):
        """An ofport of `None` unplugs."""
        self.devices |= ofports
        for id_, ofport in ofports.items():
            self.planner.set_device(id_, ofport)

    @property
    def busy(self):
        return self.planner.has_urgent or bool(self.planner.loads.queue)

    def step(self, flows=CHUNK):
        """Sends the next bundle, and returns how many flows it changes."""
        planner, manager = self.planner, self.manager
        manager.update(planner.urgent() if planner.has_urgent else planner.chunk(flows)[0])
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
        fresh = Stepper(stored=self.allotments)
        fresh.planner.apply(Change(tuple(self.planner.directory.state)))
        fresh.plug(**self.devices)
        fresh.finish()
        return fresh.flows
