"""Prints the settings and flags of the installed stock agent, as JSON. Runs beside Neutron."""

import json
from importlib.metadata import entry_points

from neutron.common import config
from neutron.conf.plugins.ml2.drivers import agent, ovs_conf
from oslo_config import cfg


def published(name):
    (entry,) = entry_points(group="oslo.config.opts", name=name)
    return entry.load()()


# Its published list leaves out some of what it registers.
registered = cfg.ConfigOpts()
ovs_conf.register_ovs_agent_opts(registered)
agent.register_agent_opts(registered)
lists = [(name, [o["opt"] for o in g._opts.values()]) for name, g in registered._groups.items()]
for name in ("neutron.ml2.ovs.agent", "neutron.base.agent", "oslo.log"):
    lists += published(name)
config.register_common_config_options()

settings = [
    ["DEFAULT" if section in (None, "DEFAULT") else section.lower(), opt.dest, opt.default]
    for section, opts in lists
    for opt in opts
]
flags = [entry["opt"].name for entry in cfg.CONF._cli_opts]
print(json.dumps({"settings": settings, "flags": flags}))
