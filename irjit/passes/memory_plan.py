"""Memory planning: temporaries whose lifetimes do not meet share memory."""

from __future__ import annotations

import heapq
from bisect import bisect_left, insort
from collections.abc import Hashable, Mapping
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)


def share_blocks(
    lifetimes: Mapping[Key, tuple[int, int]], nbytes: Mapping[Key, int]
) -> tuple[dict[Key, int], list[int]]:
    """Give each key a block, given its first and last step. Return those, and the blocks' sizes.

    A key takes the smallest free block that holds it, or else makes the largest one grow.
    """
    block_of: dict[Key, int] = {}
    capacities: list[int] = []
    free: list[tuple[int, int]] = []  # (capacity, block), sorted
    busy: list[tuple[int, int]] = []  # (last step, block), a heap
    for key in sorted(lifetimes, key=lambda key: lifetimes[key][0]):
        first, last = lifetimes[key]
        while busy and busy[0][0] < first:
            block = heapq.heappop(busy)[1]
            insort(free, (capacities[block], block))
        if free:
            block = free.pop(min(bisect_left(free, (nbytes[key], 0)), len(free) - 1))[1]
            capacities[block] = max(capacities[block], nbytes[key])
        else:
            block = len(capacities)
            capacities.append(nbytes[key])
        block_of[key] = block
        heapq.heappush(busy, (last, block))
    return block_of, capacities
