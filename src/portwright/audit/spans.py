"""Sets of integers, as sorted half-open spans that neither overlap nor touch."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import itemgetter
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]
Spans: TypeAlias = tuple[Span, ...]


def union(spans: Iterable[Span]) -> Spans:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if not merged or start > merged[-1][1]:
            merged.append((start, end))
        elif end > merged[-1][1]:
            merged[-1] = merged[-1][0], end
    return tuple(merged)


def minus(spans: Spans, others: Spans) -> Spans:
    if not others:
        return spans
    left = []
    for start, end in spans:
        index = bisect_right(others, start, key=itemgetter(1))
        while index < len(others) and others[index][0] < end:
            if others[index][0] > start:
                left.append((start, others[index][0]))
            start = others[index][1]
            index += 1
        if start < end:
            left.append((start, end))
    return tuple(left)


def common(spans: Spans, others: Spans) -> Spans:
    return minus(spans, minus(spans, others))


def contains(spans: Spans, number: int) -> bool:
    index = bisect_right(spans, number, key=itemgetter(1))
    return index < len(spans) and spans[index][0] <= number
