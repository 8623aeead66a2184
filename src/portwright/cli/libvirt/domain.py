"""Reads the NICs of a libvirt domain's XML. No I/O."""

from dataclasses import dataclass
from xml.etree.ElementTree import Element, fromstring

# The types that the libvirt VNIC edge writes. A NIC on one of libvirt's own networks is never ours.
_TYPES = {"ethernet", "vhostuser", "bridge", "direct", "hostdev", "vdpa"}
_NOVA = "{http://openstack.org/xmlns/libvirt/nova/"


@dataclass(frozen=True)
class Nic:
    """One `<interface>` of a domain."""

    element: Element

    @property
    def mac(self) -> str:
        return self._attribute("mac", "address").lower()

    @property
    def device(self) -> str:
        """The host's device, if the XML names one."""
        return self._attribute("target", "dev")

    @property
    def queues(self) -> int:
        return int(self._attribute("driver", "queues") or 1)

    def is_rendered_as(self, interface: str) -> bool:
        """Whether `interface`, as `portwright plug` prints it, has this MAC and this device.

        The model, the PCI address and all else that the guest sees may differ.
        """
        ours = Nic(fromstring(interface))
        return (
            (ours.element.get("type"), ours.mac) == (self.element.get("type"), self.mac)
            and ours.device in ("", self.device)
            and ours._source().items() <= self._source().items()
        )

    def _source(self) -> dict[str, str]:
        places = (*self.element.iterfind("source"), *self.element.iterfind("source/address"))
        return {key: value for place in places for key, value in place.items() if key != "type"}

    def _attribute(self, child: str, name: str) -> str:
        found = self.element.find(child)
        return "" if found is None else found.get(name, "")


@dataclass(frozen=True)
class Domain:
    """A domain's UUID, and those of its NICs that could be Portwright's."""

    uuid: str
    nics: tuple[Nic, ...]


def read_domain(xml: bytes) -> Domain:
    """Nova plugs its own instances, so a domain of Nova's has no NICs here."""
    root = fromstring(xml)
    is_novas = any(each.tag.startswith(_NOVA) for each in root.iterfind("metadata/*"))
    interfaces = () if is_novas else root.iterfind("devices/interface")
    nics = (Nic(each) for each in interfaces if each.get("type") in _TYPES)
    return Domain(root.findtext("uuid", ""), tuple(nic for nic in nics if nic.mac))
