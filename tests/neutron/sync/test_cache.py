"""Pushes and replies in any order end in the newest state."""

from itertools import permutations

import pytest

from portwright.neutron.rpc.objects import (
    HOSTED,
    PORT,
    Query,
    members_of,
    read_resource,
    rules_of,
)
from portwright.neutron.sync.cache import ResourceCache
from tests.neutron.objects import group, port, resource, rule, wire

A_PORT, WEB_RULES, WEB_MEMBERS = Query(PORT, "a"), rules_of("web"), members_of("web")
QOS_POLICY = "QosPolicy"


def wanting(*queries):
    cache = ResourceCache(lambda _: False)
    for query in queries:
        cache.want(query)
    return cache


def ids(cache, query):
    return {found.id for found in cache.find(query)}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_highest_revision_stands_whichever_comes_last(order):
    cache = wanting(A_PORT)
    ticket = cache.ask([A_PORT])
    events = (
        lambda: cache.answer([A_PORT], ticket, [port("a", 1)]),
        lambda: cache.push(port("a", 2), deleted=False),
        lambda: cache.push(port("a", 3), deleted=False),
    )
    for index in order:
        events[index]()
    assert cache.get(PORT, "a").revision == 3


def test_a_late_reply_does_not_undo_a_push_of_the_same_revision():
    query = Query(QOS_POLICY, "gold")
    cache = wanting(query)
    ticket = cache.ask([query])
    limited = resource(QOS_POLICY, "gold", rules=[wire("QosBandwidthLimitRule", max_kbps=1)])
    cache.push(limited, deleted=False)
    cache.answer([query], ticket, [resource(QOS_POLICY, "gold", rules=[])])
    assert cache.get(QOS_POLICY, "gold") == limited


def test_a_late_reply_brings_back_no_deleted_rule_and_drops_no_new_one():
    cache = wanting(WEB_RULES)
    ticket = cache.ask([WEB_RULES])
    cache.push(resource("SecurityGroupRule", "gone"), deleted=True)
    cache.push(rule("new"), deleted=False)
    cache.answer([WEB_RULES], ticket, [rule("gone"), rule("old")])
    assert ids(cache, WEB_RULES) == {"old", "new"}


def test_a_late_reply_does_not_bring_back_a_member_that_has_left():
    cache = wanting(WEB_MEMBERS)
    ticket = cache.ask([WEB_MEMBERS])
    cache.push(port("a", 2, groups=()), deleted=False)
    cache.answer([WEB_MEMBERS], ticket, [port("a", 1), port("b", 1)])
    assert ids(cache, WEB_MEMBERS) == {"b"}


def test_a_second_answer_removes_what_went_unannounced_and_the_first_stands_until_then():
    cache = wanting(WEB_RULES)
    cache.answer([WEB_RULES], cache.ask([WEB_RULES]), [rule("a"), rule("b")])
    cache.invalidate([WEB_RULES])
    ticket = cache.ask(cache.due())
    assert (len(ids(cache, WEB_RULES)), cache.in_sync) == (2, False)
    cache.answer([WEB_RULES], ticket, [rule("b")])
    assert (ids(cache, WEB_RULES), cache.in_sync) == ({"b"}, True)


def test_a_database_that_was_restored_to_lower_revisions_is_followed():
    cache = wanting(A_PORT)
    cache.push(port("a", 9), deleted=False)
    cache.answer([A_PORT], cache.ask([A_PORT]), [port("a", 2)])
    assert cache.get(PORT, "a").revision == 2


def test_an_answer_is_ignored_if_pushes_were_not_followed_since_it_was_asked():
    cache = wanting(WEB_RULES)
    ticket = cache.ask([WEB_RULES])
    cache.forget(WEB_RULES)
    cache.want(WEB_RULES)
    cache.answer([WEB_RULES], ticket, [rule("a")])
    assert cache.due() == {WEB_RULES}


def test_deleting_a_group_deletes_the_rules_that_name_it():
    cache = wanting(WEB_RULES)
    for each in (rule("named", remote_group_id="other"), rule("plain")):
        cache.push(each, deleted=False)
    cache.push(group("other"), deleted=True)
    assert (ids(cache, WEB_RULES), list(cache.remotes("web"))) == ({"plain"}, [])


def test_a_refusal_does_not_replace_an_earlier_answer():
    cache = wanting(WEB_RULES)
    cache.answer([WEB_RULES], cache.ask([WEB_RULES]), [rule("a")])
    cache.refuse(WEB_RULES, cache.ask([WEB_RULES]), "broken")
    assert (cache.refusal(WEB_RULES), ids(cache, WEB_RULES)) == (None, {"a"})


def test_an_answer_ends_a_refusal():
    query = Query(PORT, "normal", HOSTED)
    cache = wanting(query)
    cache.refuse(query, cache.ask([query]), "broken")
    cache.answer_hosted(query, cache.ask([query]), [])
    assert (cache.refusal(query), cache.failed) == (None, [])


@pytest.mark.parametrize("junk", [None, [], {"id": "a"}, wire("Port"), wire("Port", id=7)])
def test_what_is_no_object_is_an_error(junk):
    with pytest.raises(ValueError, match="versioned object"):
        read_resource(junk)
