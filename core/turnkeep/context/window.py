"""Decides where a history is cut."""

from collections.abc import Sequence

from turnkeep.context.steps import Step

# What a jump leaves of the room for older steps. Less makes jumps rarer and prompts thinner.
_KEPT_AFTER_JUMP = 0.4
_MOST_HEADROOM = 0.2


def jumps(steps: Sequence[Step], held: set[int], room: int, gap: int) -> dict[int, int]:
    """Replay the history's growth. Return where the cut moved to, by the step that moved it.

    A prompt is the `held` steps, those from the cut on, and the opener of the first of those. The
    cut stays until they outgrow `room`, then jumps far ahead. Replaying that from the start needs
    no stored state, and gives every process the same prompt. A filler of `gap` tokens may follow
    each held step. `room` leaves out the newest turn's note, which may yet change.
    """
    loose = [0 if position in held else step.cost for position, step in enumerate(steps)]

    def opener_cost(position: int) -> int:
        opener = steps[position].opener
        return 0 if opener is None or opener == position else loose[opener]

    moves: dict[int, int] = {}
    cut = size = turn = 0
    for newest, step in enumerate(steps):
        headroom = 0.0
        if step.side == "user" and newest and (before := steps[newest - 1].opener) is not None:
            note = steps[before].note_tokens
            if before in held:
                room -= note
            else:
                loose[before] += note
                size += note if before >= cut else 0
            # A cut in the middle of a turn costs the model its reasoning about that very turn. So
            # once the chat is known to need cuts, make one early unless another such turn fits.
            headroom, turn = min(turn, room * _MOST_HEADROOM) if moves else 0, 0
        elif step.side == "assistant":
            turn += step.cost
        # A pin takes room only from its own position on, so a new one does not move earlier jumps.
        if newest in held:
            room -= step.cost + (0 if step.side == "system" else gap)
        size += loose[newest]
        if size + opener_cost(cut) + headroom <= room:
            continue
        needed = loose[newest] + opener_cost(newest)
        target = needed + (room - needed) * _KEPT_AFTER_JUMP
        while cut < newest and size + opener_cost(cut) > target:
            size -= loose[cut]
            moves[newest] = cut = cut + 1
    return moves
