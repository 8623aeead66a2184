"""What the public packages offer. A name that a release has had must stay."""

from importlib import import_module

import pytest

EXPORTS = {
    "binding": """
        BadBinding Binder Binding BindingSettings BridgeDetails Declined Details DeviceName Driver
        Host MacvtapDetails OvsDetails Profile Refusal TapDetails Unbound UnknownVifType VebDetails
        VhostUserDetails device_name has_groups read_details read_keys read_profile
    """,
    "feature": "Context Feature Metric StateView SwitchPort Version",
    "neutron.adapter": """
        Adapter Cast ConfigError Context Event HostBinding LocalPort Lookup PortChanged Push Refused
        Resource Resync StockSettings Unreachable active_binding retry segment_on
    """,
    "pipeline": """
        Unclaimed CopyToCollector CopyToPeer CopyToSwitchPort PopVlan Enqueue
        GroupSummary link_local Hash Note PopMpls from_ports
        CONSUME Role ICMP PORTED SCTP TCP UDP InvalidPackets RuleSet implicit
        COPIED DESTINATION DONE DROP EGRESS FAMILIES FROM_UPLINK INGRESS IPV4 IPV6 MULTICAST
        NETWORK NEXT PORT REDIRECTED SOURCE TAGGED UNTAGGED Answer BoundPort Call Clause Commit
        Copy Drops Filtering Flow FlowError Function Goto GroupOutline Label Learn Learned Limit
        Lookup Member Move Packet PacketEvent PipelineError Pop Prefix Push Record Redirect Reflect
        Register RemotePort SendToAgent Set Settings Slot Spread Table Term Track Verdict View
        fields from_prefix on_port parse_frame parse_mac parse_prefix to_ports to_prefix
    """,
    "plug": """
        Changes CharDevice Combination Endpoint GuestConfig Journal Link LinkSettings Lower Machine
        Misfit NetDevice Options OvsInterface Part PartStatus PciFunction Plug PlugError Socket
        Step Sysfs TapDevice Transport Vif VifEdge VnicEdge combinations compose plug survey unplug
    """,
    "testing": """
        Agent AgentError Endpoint Guest Kernel Lease Report Sandbox SandboxError Stream
        Underlay VirtualMachine Wire frames wait_until
    """,
    "testing.frames": """
        BROADCAST Endpoint arp dccp dhcp_discover dhcp_offer echo ethernet fragments icmp
        icmp_error ip multicast neighbour_advertisement neighbour_solicitation rarp
        router_advertisement sctp tcp udp udplite vlan
    """,
}


@pytest.mark.parametrize("name", EXPORTS)
def test_the_exports_are_pinned(name):
    module = import_module(f"portwright.{name}")
    assert sorted(module.__all__) == sorted(EXPORTS[name].split())
    assert all(hasattr(module, each) for each in module.__all__)
