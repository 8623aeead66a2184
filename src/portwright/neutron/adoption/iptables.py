"""The kernel's packet filter on a host with hybrid ports, each of which has a Linux bridge.

The stock `iptables_hybrid` firewall's rules must go: they would go on filtering by a policy that
nobody updates. But they are also what accepts a guest's packets on a host whose FORWARD chain
rejects the rest. So a few rules of ours, the same for any number of ports, take their place.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from portwright.agent.errors import AgentError

# Neutron names its chains after the first 16 characters of the program's name.
_CHAIN = "neutron-openvswi-"
_IPSET = re.compile(r"NIPv[46][0-9a-f-]+")
_FAMILIES = {"iptables": "IPv4", "ip6tables": "IPv6"}
_COMMENT = "-m comment --comment portwright"
# Nova calls the bridges qbr…. As `iptables-save` prints them, first rule first.
_OWN_RULES = {
    # Tenants' addresses overlap, so the host's own conntrack and NAT must not see their packets.
    "*raw": [f"PREROUTING -i qbr+ {_COMMENT} -j NOTRACK"],
    "*filter": [
        # What leaves the bridge for the host itself would never meet the port's rules.
        f"INPUT -i qbr+ {_COMMENT} -j DROP",
        f"FORWARD -i qbr+ -m physdev --physdev-is-bridged {_COMMENT} -j ACCEPT",
        f"FORWARD -i qbr+ {_COMMENT} -j DROP",
    ],
}


def removal(saved: str, *, accept: bool = False) -> str:
    """Input for `iptables-restore --noflush` that takes the stock agent's chains out of a dump.

    It leaves our own rules in place, first in their chains, if `accept` is set, and none if not.
    """
    bodies = dict(re.findall(r"^(\*\w+)\n(.*?)^COMMIT", saved, re.M | re.S))
    lines: list[str] = []
    # `filter` goes before `raw`, so that the stock rules keep their conntrack zones to the end.
    for table in sorted({*bodies, *_OWN_RULES}):
        body = bodies.get(table, "")
        chains = re.findall(rf"^:({_CHAIN}\S+)", body, re.M)
        jumps = re.findall(rf"^-A ((?!{_CHAIN})\S+ (?:.* )?-[jg] {_CHAIN}\S+)$", body, re.M)
        changes = [f"-D {rule}" for rule in (*jumps, *_own_rules_in(body))]
        changes += (f"{verb} {chain}" for verb in ("-F", "-X") for chain in chains)
        changes += (f"-I {rule}" for rule in reversed(_OWN_RULES.get(table, [])) if accept)
        if changes:
            lines += [table, *changes, "COMMIT"]
    return "".join(f"{line}\n" for line in lines)


def take_over(*, accept: bool) -> bool:
    """Removes the stock rules, and says whether there were any."""
    dumps = {family: _saved(family) for family in _FAMILIES}
    for family, saved in dumps.items():
        if _find(f"{family}-restore") and (text := removal(saved, accept=accept)):
            _run(f"{family}-restore", "--wait", "--noflush", input=text)
    found = any(_CHAIN in saved for saved in dumps.values())
    if found and _find("ipset"):
        for name in filter(_IPSET.fullmatch, _run("ipset", "list", "-name").split()):
            _run("ipset", "destroy", name)
    return found


def obstacles() -> list[str]:
    """Why this process could not remove the stock rules."""
    if not _find("iptables-save"):
        return ["iptables-save is not installed, so the hybrid firewall's rules cannot be removed"]
    try:
        _saved("iptables")
    except AgentError as error:
        return [f"{error}; to remove the hybrid firewall's rules takes root or CAP_NET_ADMIN"]
    return []


def unfiltered_today() -> list[str]:
    """The IP versions that the stock rules do not in fact filter on this host, each with why."""
    found = []
    for family, version in _FAMILIES.items():
        switch = Path(f"/proc/sys/net/bridge/bridge-nf-call-{family}")
        if _own_rules_in(saved := _saved(family)):
            continue
        if not switch.exists() or switch.read_text().strip() == "0":
            found.append(f"{version} (net.bridge.{switch.name} is off)")
        elif _CHAIN not in saved:
            found.append(f"{version} ({family}-save shows none of the stock agent's chains)")
    return found


def _own_rules_in(saved: str) -> list[str]:
    return re.findall(rf"^-A (.* {_COMMENT} .*)$", saved, re.M)


def _saved(family: str) -> str:
    return _run(f"{family}-save") if _find(f"{family}-save") else ""


def _find(program: str) -> str | None:
    """An unprivileged user's PATH often lacks the sbin folders."""
    return shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))


def _run(program: str, *arguments: str, input: str = "") -> str:
    command = [_find(program) or program, *arguments]
    result = subprocess.run(command, input=input, capture_output=True, text=True)
    if result.returncode:
        raise AgentError(f"{' '.join((program, *arguments))} failed: {result.stderr.strip()}")
    return result.stdout
