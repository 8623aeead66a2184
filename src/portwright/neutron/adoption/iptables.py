"""What the stock agent's `iptables_hybrid` firewall leaves in the kernel, and its removal.

Left in place, its rules would go on filtering by a policy that nobody updates.
"""

import re
import shutil
import subprocess

from portwright.agent.errors import AgentError

# Neutron names its chains after the first 16 characters of the program's name.
_CHAIN = "neutron-openvswi-"
_IPSET = re.compile(r"NIPv[46][0-9a-f-]+")
_FAMILIES = ("iptables", "ip6tables")


def removal(saved: str) -> str:
    """Input for `iptables-restore --noflush` that takes the agent's chains out of a dump."""
    lines: list[str] = []
    for table, body in re.findall(r"^(\*\w+)\n(.*?)^COMMIT", saved, re.M | re.S):
        chains = re.findall(rf"^:({_CHAIN}\S+)", body, re.M)
        jumps = re.findall(rf"^-A ((?!{_CHAIN})\S+ (?:.* )?-[jg] {_CHAIN}\S+)$", body, re.M)
        if chains:
            lines += [table, *(f"-D {rule}" for rule in jumps)]
            lines += [f"{verb} {chain}" for verb in ("-F", "-X") for chain in chains]
            lines.append("COMMIT")
    return "".join(f"{line}\n" for line in lines)


def obstacles() -> list[str]:
    """Hybrid ports cross a Linux bridge, where the agent's rules are what accepts their packets."""
    return [
        f"the policy of {family}' FORWARD chain is DROP, which would cut hybrid ports off"
        for family in _FAMILIES
        if _CHAIN in (saved := _saved(family)) and ":FORWARD DROP" in saved
    ]


def remove() -> bool:
    """Says whether there was anything."""
    commands = {family: removal(_saved(family)) for family in _FAMILIES}
    for family, text in commands.items():
        if text:
            _run(f"{family}-restore", "--wait", "--noflush", input=text)
    if any(commands.values()) and shutil.which("ipset"):
        for name in filter(_IPSET.fullmatch, _run("ipset", "list", "-name").split()):
            _run("ipset", "destroy", name)
    return any(commands.values())


def _saved(family: str) -> str:
    return _run(f"{family}-save") if shutil.which(f"{family}-save") else ""


def _run(*command: str, input: str = "") -> str:
    result = subprocess.run(command, input=input, capture_output=True, text=True)
    if result.returncode:
        raise AgentError(f"{' '.join(command)} failed: {result.stderr.strip()}")
    return result.stdout
