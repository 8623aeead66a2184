"""The numbers that names get."""

import random

from portwright.pipeline.manager.ids import IdAllocator


def test_a_dense_pool_always_gives_its_lowest_free_number():
    stored = {("slots", repr(f"old{number}")): number for number in (0, 3, 4, 30)}
    allocator, dice = IdAllocator(stored), random.Random(1)
    pool, reserved = allocator.pool("slots", range(64), dense=True), set(stored.values())
    held = [allocator.claim(pool, "old3")]
    for step in range(500):
        if step == 100:
            allocator.abandon_unclaimed()
            reserved = set()
        if len(held) > dice.randrange(50):
            reserved.discard(held[(index := dice.randrange(len(held)))].number)
            allocator.release(held.pop(index))
            allocator.confirm()
        else:
            lowest = min(set(range(64)) - reserved - {each.number for each in held})
            held.append(allocator.claim(pool, step))
            assert held[-1].number == lowest
