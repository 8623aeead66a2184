"""Neutron's plugins that come in packages of their own, and the settings that load them."""

from collections.abc import Collection
from dataclasses import dataclass, field

from portwright.testing import SandboxError

from .processes import NEWEST, Sections, merged

_FOLDER = NEWEST / "plugins"
_QUOTAS = (
    *("firewall_group", "firewall_policy", "firewall_rule", "tap_service", "tap_flow"),
    *("flow_classifier", "port_chain", "port_pair_group", "port_pair"),
)


@dataclass(frozen=True)
class Plugin:
    """One package's server side, set up as its installation guide says for Open vSwitch."""

    service_plugins: str
    service_provider: str | None = None
    settings: Sections = field(default_factory=dict)


TAAS = Plugin(
    "taas,tapmirror",
    "TAAS:TAAS:neutron_taas.services.taas.service_drivers.taas_rpc.TaasRpcDriver:default",
)
FWAAS = Plugin(
    "firewall_v2",
    "FIREWALL_V2:fwaas_db:"
    "neutron_fwaas.services.firewall.service_drivers.agents.agents.FirewallAgentDriver:default",
)
SFC = Plugin(
    "flow_classifier,sfc",
    settings={"sfc": {"drivers": "ovs"}, "flowclassifier": {"drivers": "ovs"}},
)


def with_plugins(settings: Sections, plugins: Collection[Plugin]) -> Sections:
    """A server's settings with these plugins loaded after its own."""
    if not plugins:
        return settings
    names = [str(settings["DEFAULT"]["service_plugins"]), *(p.service_plugins for p in plugins)]
    providers = [plugin.service_provider for plugin in plugins if plugin.service_provider]
    loading: Sections = {
        "DEFAULT": {"service_plugins": ",".join(names)},
        "service_providers": {"service_provider": providers},
        "quotas": {f"quota_{name}": -1 for name in _QUOTAS},
    }
    return merged(*(plugin.settings for plugin in plugins), settings, loading)


def plugin_environment(plugins: Collection[Plugin]) -> dict[str, str]:
    """What lets OpenStack's programs find the packages. Portwright's never get it."""
    if not plugins:
        return {}
    if not _FOLDER.exists():
        raise SandboxError(f"{_FOLDER} is missing; scripts/openstack-plugins installs it")
    return {"PYTHONPATH": str(_FOLDER)}
