"""Tries the mechanism drivers in order, and lets no binding take a port past its groups."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from portwright.model import Network, Port, SecurityGroup
from portwright.policy.ports import applies
from portwright.registry import Registry, Unavailable

from .details import read_details
from .driver import Binding, Declined, Driver, Host
from .errors import BadBinding, UnknownVifType

_DRIVERS = Registry("portwright.drivers", Driver, "driver")  # type: ignore[type-abstract]
# What Neutron writes in place of a type.
_NO_TYPE = (None, "", "unbound", "binding_failed")


class Refusal(Struct, frozen=True, omit_defaults=True):
    """Why a driver, or with None the port's own binding, was not used.

    It is `unexpected` if the driver did not itself decline: it is missing, it failed, or its
    binding was overruled. An operator should hear of those.
    """

    driver: str | None
    reason: str
    unexpected: bool = False

    def __str__(self) -> str:
        return f"{self.driver or 'as given'}: {self.reason}"


class Unbound(Exception):
    """Nothing binds the port."""

    def __init__(self, refusals: Iterable[Refusal]) -> None:
        self.refusals = tuple(refusals)
        super().__init__("; ".join(map(str, self.refusals)) or "no driver is enabled")


class _Unusable(Declined):
    """A driver is passed over although it did not decline."""


def has_groups(port: Port, groups: Iterable[SecurityGroup]) -> bool:
    """Whether a security group applies to the port: one of its own, or one of `groups` by scope."""
    if port.trusted:
        return False
    # Turning port security off sheds the port's own groups, but never the operator's.
    own = port.port_security_enabled and bool(port.security_groups)
    return own or any(applies(group, port) for group in groups)


class Binder:
    """The drivers of one host."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._drivers: dict[str, Driver] = {}

    def bind(self, port: Port, network: Network, groups: Iterable[SecurityGroup] = ()) -> Binding:
        """The port's own binding if it has a `vif_type`, or else the first driver's.

        `groups` are all the host's, and are read only for a binding that cannot filter. Raises
        Unbound, or BadBinding for what the port itself has wrong.
        """
        return self.choose(port, network, groups)[0]

    def choose(
        self, port: Port, network: Network, groups: Iterable[SecurityGroup] = ()
    ) -> tuple[Binding, tuple[Refusal, ...]]:
        """What `bind` returns, and why each driver before the one that bound was passed over."""
        refusals = []
        guarded: bool | None = None
        for name in self._host.settings.drivers if own_binding(port) is None else (None,):
            try:
                binding = own_binding(port) or self._ask(str(name), port, network)
                if not self.may_carry_groups(binding):
                    guarded = has_groups(port, groups) if guarded is None else guarded
                    if guarded:
                        raise _Unusable(self.why_not_groups(binding))
            except (Declined, UnknownVifType) as reason:
                refusals.append(Refusal(name, str(reason), isinstance(reason, _Unusable)))
            else:
                return binding, tuple(refusals)
        raise Unbound(refusals)

    def missing_drivers(self) -> list[str]:
        """What is wrong with each driver that the settings name and that cannot be made."""
        errors = []
        for name in self._host.settings.drivers:
            try:
                self._driver(name)
            except Declined:
                continue
            except Unavailable as error:
                errors.append(str(error))
        return errors

    def may_carry_groups(self, binding: Binding) -> bool:
        details = read_details(binding.vif_type, binding.vif_details)
        return details.filtered or self._host.settings.allow_unfiltered

    @staticmethod
    def why_not_groups(binding: Binding) -> str:
        return (
            f"the port has security groups, and vif_type {binding.vif_type} cannot filter; "
            "remove them, or set allow_unfiltered under [binding]"
        )

    def _ask(self, name: str, port: Port, network: Network) -> Binding:
        try:
            driver = self._driver(name)
            if port.vnic_type not in driver.vnic_types:
                wanted = " or ".join(driver.vnic_types)
                raise Declined(f"binds vnic_type {wanted}, not {port.vnic_type}")
            offer = driver.bind(port, network)
        except (Declined, BadBinding):
            raise
        except Unavailable as error:
            raise _Unusable(str(error)) from error
        except Exception as error:  # a third party's fault must not stop the drivers after it
            raise _Unusable(f"failed: {error!r}") from error
        try:
            read_details(offer.vif_type, offer.vif_details)
            msgspec.json.encode(offer)
        except (BadBinding, TypeError, AttributeError) as error:
            raise _Unusable(f"made a binding that is not valid: {error}") from error
        details = {**offer.vif_details, **port.vif_details, "bound_drivers": {"0": name}}
        return Binding(offer.vif_type, details, name)

    def _driver(self, name: str) -> Driver:
        if name not in self._drivers:
            driver_type = _DRIVERS.load(name)
            try:
                self._drivers[name] = driver_type(self._host)
            except Declined:
                raise
            except Exception as error:
                raise Unavailable(f"the driver '{name}' does not start: {error!r}") from error
        return self._drivers[name]


def own_binding(port: Port) -> Binding | None:
    """The binding that the port came with, from Neutron or from a state file."""
    return None if port.vif_type in _NO_TYPE else Binding(str(port.vif_type), port.vif_details)
