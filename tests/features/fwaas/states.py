"""Builders for firewall groups, to use with `tests.support.states`."""


def rule(action, protocol=None, port=None, **fields):
    given = {"protocol": protocol, "destination_port": port, **fields}
    return {"action": action, **{key: value for key, value in given.items() if value is not None}}


ANYTHING = [rule("allow"), rule("allow", ip_version=6)]


def many(count, first=10_000):
    """Rules of one flow each for UDP ports, which allow and deny by turns."""
    return [
        rule(("allow", "deny")[port % 2], "udp", port, id=f"port-{port}")
        for port in range(first, first + count)
    ]


def policy(id_, rules):
    rules = [{"id": f"{id_}-{number}", **each} for number, each in enumerate(rules, 1)]
    listed = "firewall_policies", {"id": id_, "firewall_rules": [each["id"] for each in rules]}
    return [listed, *(("firewall_rules", each) for each in rules)]


def firewall(*ports, ingress=None, egress=None, id="fw", **fields):
    """A group, with a policy for each direction that is given rules."""
    group, objects = {"id": id, "ports": list(ports), **fields}, []
    for direction, rules in (("ingress", ingress), ("egress", egress)):
        if rules is not None:
            group[f"{direction}_firewall_policy_id"] = f"{id}-{direction}"
            objects += policy(f"{id}-{direction}", rules)
    return [("firewall_groups", group), *objects]
