"""Decides where a history is cut."""

from collections.abc import Sequence

from turnkeep.context.steps import Step

# What a jump leaves of the room for older steps. Less makes jumps rarer and prompts thinner.
_KEPT_AFTER_JUMP = 0.4


def jumps(steps: Sequence[Step], held: set[int], room: int) -> list[int]:
    """Return each position that the cut has moved to, as the history grew to this length.

    A prompt is the `held` steps, those from the cut on, and the opener of the first of those. The
    cut stays until they outgrow `room`, then jumps far ahead. Replaying that from the start needs
    no stored state, and gives every process the same prompt.
    """
    costs = [step.cost for step in steps]
    loose = [0 if position in held else cost for position, cost in enumerate(costs)]

    def opener_cost(position: int) -> int:
        opener = steps[position].opener
        return 0 if opener is None or opener == position else loose[opener]

    # A pin takes room only from its own position on, so a new one does not move earlier jumps.
    positions: list[int] = []
    cut = size = 0
    for newest, cost in enumerate(loose):
        room -= costs[newest] - cost
        size += cost
        if size + opener_cost(cut) <= room or cut == newest:
            continue
        needed = cost + opener_cost(newest)
        target = needed + (room - needed) * _KEPT_AFTER_JUMP
        while cut < newest and size + opener_cost(cut) > target:
            size -= loose[cut]
            cut += 1
        positions.append(cut)
    return positions
