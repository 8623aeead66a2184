"""Pushes and replies in any order end in the newest state."""

from itertools import permutations

import pytest

from portwright.neutron.rpc.objects import (
    HOSTED,
    MEMBERS,
    PORT,
    QOS_POLICY,
    RULES,
    Query,
    read_resource,
)
from portwright.neutron.sync.cache import Mirror

from .objects import group, port, resource, rule, wire

A_PORT, WEB_RULES, WEB_MEMBERS = Query(PORT, "a"), Query(RULES, "web"), Query(MEMBERS, "web")


def wanting(*queries):
    mirror = Mirror(lambda _: False)
    mirror.want(set(queries))
    return mirror


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_highest_revision_stands_whichever_comes_last(order):
    mirror = wanting(A_PORT)
    ticket = mirror.ask([A_PORT])
    events = (
        lambda: mirror.answer([A_PORT], ticket, [port("a", 1)]),
        lambda: mirror.push(port("a", 2), deleted=False),
        lambda: mirror.push(port("a", 3), deleted=False),
    )
    for index in order:
        events[index]()
    assert mirror.held[PORT]["a"].revision == 3


def test_a_late_reply_does_not_undo_a_push_of_the_same_revision():
    query = Query(QOS_POLICY, "gold")
    mirror = wanting(query)
    ticket = mirror.ask([query])
    limited = resource(QOS_POLICY, "gold", rules=[wire("QosBandwidthLimitRule", max_kbps=1)])
    mirror.push(limited, deleted=False)
    mirror.answer([query], ticket, [resource(QOS_POLICY, "gold", rules=[])])
    assert mirror.held[QOS_POLICY]["gold"] == limited


def test_a_late_reply_brings_back_no_deleted_rule_and_drops_no_new_one():
    mirror = wanting(WEB_RULES)
    ticket = mirror.ask([WEB_RULES])
    mirror.push(resource("SecurityGroupRule", "gone"), deleted=True)
    mirror.push(rule("new"), deleted=False)
    mirror.answer([WEB_RULES], ticket, [rule("gone"), rule("old")])
    assert mirror.rules["web"].keys() == {"old", "new"}


def test_a_late_reply_does_not_bring_back_a_member_that_has_left():
    mirror = wanting(WEB_MEMBERS)
    ticket = mirror.ask([WEB_MEMBERS])
    mirror.push(port("a", 2, groups=()), deleted=False)
    mirror.answer([WEB_MEMBERS], ticket, [port("a", 1), port("b", 1)])
    assert mirror.held[PORT].keys() == {"b"}


def test_a_second_answer_removes_what_went_unannounced_and_the_first_stands_until_then():
    mirror = wanting(WEB_RULES)
    mirror.answer([WEB_RULES], mirror.ask([WEB_RULES]), [rule("a"), rule("b")])
    mirror.doubt([WEB_RULES])
    ticket = mirror.ask(mirror.due())
    assert (len(mirror.rules["web"]), mirror.in_step) == (2, False)
    mirror.answer([WEB_RULES], ticket, [rule("b")])
    assert (mirror.rules["web"].keys(), mirror.in_step) == ({"b"}, True)


def test_a_database_that_was_restored_to_lower_revisions_is_followed():
    mirror = wanting(A_PORT)
    mirror.push(port("a", 9), deleted=False)
    mirror.answer([A_PORT], mirror.ask([A_PORT]), [port("a", 2)])
    assert mirror.held[PORT]["a"].revision == 2


def test_an_answer_is_ignored_if_pushes_were_not_followed_since_it_was_asked():
    mirror = wanting(WEB_RULES)
    ticket = mirror.ask([WEB_RULES])
    mirror.want(set())
    mirror.want({WEB_RULES})
    mirror.answer([WEB_RULES], ticket, [rule("a")])
    assert mirror.due() == {WEB_RULES}


def test_deleting_a_group_deletes_the_rules_that_name_it():
    mirror = wanting(WEB_RULES)
    for each in (rule("named", remote_group_id="other"), rule("plain")):
        mirror.push(each, deleted=False)
    mirror.push(group("other"), deleted=True)
    assert (mirror.rules["web"].keys(), list(mirror.remotes("web"))) == ({"plain"}, [])


def test_a_refusal_does_not_replace_an_earlier_answer():
    mirror = wanting(WEB_RULES)
    mirror.answer([WEB_RULES], mirror.ask([WEB_RULES]), [rule("a")])
    mirror.refuse(WEB_RULES, mirror.ask([WEB_RULES]), "broken")
    assert (mirror.refused, mirror.rules["web"].keys()) == ({}, {"a"})


def test_an_answer_ends_a_refusal():
    query = Query(HOSTED, "normal")
    mirror = wanting(query)
    mirror.refuse(query, mirror.ask([query]), "broken")
    mirror.answer_hosted(query, mirror.ask([query]), [])
    assert (mirror.refused, mirror.failed) == ({}, set())


@pytest.mark.parametrize("junk", [None, [], {"id": "a"}, wire("Port"), wire("Router", id="a")])
def test_what_is_no_known_object_is_an_error(junk):
    with pytest.raises(ValueError, match=r"versioned object|unknown type"):
        read_resource(junk)
