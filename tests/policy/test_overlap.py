"""The index of rules by what they match, against a search of them all."""

from random import Random

from portwright.policy.overlap import Extent, OverlapIndex


def random_span(random):
    start = random.randrange(200)
    return start, start + random.choice((1, 1, 2, 3, 4, 5, 16, 17, 150))


def test_it_finds_exactly_the_items_that_overlap():
    random, index, held, found = Random(1), OverlapIndex(), {}, 0
    for round_ in range(40):
        added = {(round_, n): Extent(random_span(random), random_span(random)) for n in range(10)}
        index.add_all(added.items())
        held |= added
        for item in random.sample(sorted(held), 3):
            index.discard(item)
            del held[item]
        for _ in range(10):
            (left, right), (low, high) = asked = Extent(random_span(random), random_span(random))
            expected = [
                item
                for item, (services, addresses) in held.items()
                if set(range(*services)) & set(range(left, right))
                and set(range(*addresses)) & set(range(low, high))
            ]
            assert sorted(index.overlapping(asked)) == sorted(expected)
            found += len(expected)
    assert found > 400
