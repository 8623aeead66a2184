"""The settings of each OpenStack service, and of Tempest."""

from collections.abc import Iterable
from pathlib import Path

from ..controller import ADDRESS, TRANSPORT_URL
from ..processes import Sections, merged
from .image import USER

VENV = Path(__file__).parents[2] / ".venv-tempest"
SCRIPTS = Path(__file__).with_name("bin")
PASSWORD = "lab-password"
REGION = "RegionOne"
ENDPOINTS = {
    "identity": f"http://{ADDRESS}:5000/v3",
    "image": f"http://{ADDRESS}:9292",
    "placement": f"http://{ADDRESS}:8778",
    "network": f"http://{ADDRESS}:9696",
    "compute": f"http://{ADDRESS}:8774/v2.1",
}
HOSTS = ("one", "two")
FLAVORS = {"1": 192, "2": 256}
"""The memory of each flavor in MiB, by its id."""

_LOGIN = {
    "auth_type": "password",
    "auth_url": ENDPOINTS["identity"],
    "username": "service",
    "password": PASSWORD,
    "project_name": "service",
    "user_domain_id": "default",
    "project_domain_id": "default",
}
_AUTHTOKEN: Sections = {
    "keystone_authtoken": {"www_authenticate_uri": ENDPOINTS["identity"], **_LOGIN}
}
_NETWORK_TYPES = "flat,vlan,vxlan,gre"
_DNS_DOMAIN = "lab.test"
# The router agents run without their QoS extensions, which need the kernel's `police` action.
_UNSERVED_EXTENSIONS = {"qos-fip", "qos-gateway-ip"}


def neutron(*, distributed: bool) -> Sections:
    """What Neutron's servers and agents get on top of the lab's usual settings."""
    return {
        "DEFAULT": {
            "auth_strategy": "keystone",
            "service_plugins": "placement,port_forwarding,qos,router,trunk",
            "dns_domain": f"{_DNS_DOMAIN}.",
            "notify_nova_on_port_status_changes": True,
            "notify_nova_on_port_data_changes": True,
            "router_distributed": distributed,
            "rpc_response_timeout": 180,
        },
        "ml2": {"type_drivers": _NETWORK_TYPES, "extension_drivers": "dns,port_security,qos"},
        "ml2_type_gre": {"tunnel_id_ranges": "1000:1999"},
        "agent": {"enable_distributed_routing": True, "tunnel_types": "vxlan,gre"},
        "ovs": {
            "resource_provider_bandwidths": "br-vlans:1000000:1000000",
            "resource_provider_packet_processing_without_direction": ":1000",
        },
        "nova": _LOGIN,
        "placement": _LOGIN,
        **_AUTHTOKEN,
    }


def servers(directory: Path) -> dict[str, Sections]:
    """The controller's other services, by name. Each keeps its files in a folder of that name."""

    def database(name: str) -> dict[str, str]:
        query = f"unix_socket={directory}/db.sock&charset=utf8"
        return {"connection": f"mysql+pymysql://root@localhost/{name}?{query}"}

    keys = {"key_repository": directory / "keystone/keys"}
    keystone: Sections = {
        "database": database("keystone"),
        "identity": {"password_hash_rounds": 4},
        "token": {"expiration": 24 * 3600},
        "cache": {
            "enabled": True,
            "backend": "dogpile.cache.pymemcache",
            "memcache_servers": "127.0.0.1:11211",
        },
        **dict.fromkeys(("fernet_tokens", "fernet_receipts", "credential"), keys),
    }
    stores = ("local", "os_glance_staging_store", "os_glance_tasks_store")
    glance: Sections = {
        "DEFAULT": {"enabled_backends": "local:file"},
        "database": database("glance"),
        "glance_store": {"default_backend": "local"},
        "oslo_concurrency": {"lock_path": directory / "glance"},
        "paste_deploy": {
            "flavor": "keystone",
            "config_file": VENV / "etc/glance/glance-api-paste.ini",
        },
        **{name: {"filesystem_store_datadir": directory / "glance" / name} for name in stores},
    }
    nova: Sections = {
        "database": database("nova"),
        "api_database": database("nova_api"),
        "conductor": {"workers": 1},
        "scheduler": {"workers": 1},
    }
    return {
        "keystone": keystone,
        "glance": merged(glance, _AUTHTOKEN),
        "placement": {"placement_database": database("placement"), **_AUTHTOKEN},
        "nova": merged(_nova("controller", ADDRESS, directory / "nova"), nova, _AUTHTOKEN),
    }


def nova_compute(name: str, address: str, ovsdb: object) -> Sections:
    own: Sections = {
        "DEFAULT": {
            "compute_driver": "libvirt.LibvirtDriver",
            "force_config_drive": True,
            "initial_cpu_allocation_ratio": 16,
            "initial_disk_allocation_ratio": 16,
            # A guest whose port is never reported up must fail to boot.
            "vif_plugging_is_fatal": True,
        },
        "libvirt": {
            "virt_type": "qemu",
            "cpu_mode": "none",
            "live_migration_inbound_addr": address,
        },
        "workarounds": {"disable_rootwrap": True},
        "os_vif_ovs": {"ovsdb_connection": ovsdb},
    }
    return merged(_nova(name, address, Path("/var/lib/nova")), own)


def _nova(name: str, address: str, state: Path) -> Sections:
    return {
        "DEFAULT": {
            "host": name,
            "my_ip": address,
            "state_path": state,
            "transport_url": TRANSPORT_URL,
            "rpc_response_timeout": 180,
            "report_interval": 60,
            "service_down_time": 600,
        },
        "oslo_concurrency": {"lock_path": state},
        "vnc": {"enabled": False},
        "service_user": {"send_service_user_token": True, **_LOGIN},
        "neutron": _LOGIN,
        "placement": _LOGIN,
    }


def tempest(directory: Path, images: list[str], public: str, extensions: Iterable[str]) -> Sections:
    flavor, other_flavor = FLAVORS
    image, other_image, advanced_image = images
    return {
        "DEFAULT": {"debug": True, "log_file": directory / "tempest.log"},
        "oslo_concurrency": {"lock_path": directory},
        "auth": {
            "admin_username": "admin",
            "admin_password": PASSWORD,
            "admin_project_name": "admin",
            "admin_domain_name": "Default",
        },
        "identity": {"uri_v3": ENDPOINTS["identity"]},
        "service-clients": {"http_timeout": 180},
        "service_available": {"neutron": True, "cinder": False, "swift": False, "horizon": False},
        "compute": {
            "image_ref": image,
            "image_ref_alt": other_image,
            "flavor_ref": flavor,
            "flavor_ref_alt": other_flavor,
            "build_timeout": 400,
            "build_interval": 3,
            "min_compute_nodes": len(HOSTS),
            "max_microversion": "latest",
            "migration_source_host": HOSTS[0],
            "migration_dest_host": HOSTS[1],
        },
        "compute-feature-enabled": {
            "metadata_service": False,
            # Tempest's tests of live migration have the guest poll the metadata address.
            "live_migration": False,
            "resize": True,
            "console_output": True,
        },
        "placement": {"max_microversion": "latest"},
        "validation": {
            "image_ssh_user": USER,
            "image_alt_ssh_user": USER,
            "ssh_timeout": 240,
            "ping_timeout": 150,
            "connect_timeout": 40,
        },
        "network": {
            "public_network_id": public,
            "floating_network_name": "public",
            "build_timeout": 200,
            "build_interval": 3,
        },
        "network-feature-enabled": {
            "api_extensions": ",".join(sorted(set(extensions) - _UNSERVED_EXTENSIONS)),
            "ipv6_subnet_attributes": True,
            "port_security": True,
            "qos_placement_physnet": "vlans",
            "qos_min_bw_and_pps": True,
        },
        "neutron_plugin_options": {
            # This only chooses tests. With "openvswitch", those of stateless groups are skipped.
            "firewall_driver": "ovn",
            "available_type_drivers": _NETWORK_TYPES,
            "snat_rules_apply_to_nested_networks": True,
            "l3_agent_mode": "dvr_snat",
            "dns_domain": _DNS_DOMAIN,
            "advanced_image_ref": advanced_image,
            "advanced_image_flavor_ref": other_flavor,
            "advanced_image_ssh_user": USER,
        },
    }
