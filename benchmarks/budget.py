"""Working memory's targets: valid prompts, a steady prefix, and `fit` in linear time.

python -m benchmarks.budget
"""

import sys
import time
from functools import partial
from statistics import median
from timeit import timeit

import turnkeep
from benchmarks import harness
from examples.research_agent import research, search_papers
from tests.core.context.chats import call, faults, result, say
from turnkeep.context import estimate_tokens

STRATEGIES = ("window", "pinned", "summary", "retrieval")
TOKENS = 4000
LEAST_PREFIX_SHARE = {"pinned": 0.8, "summary": 0.8}
# Ten times the messages; a quadratic `fit` would take a hundred times as long.
MOST_GROWTH = 15


def history(length):
    messages = []
    for n in range(length // 4):
        messages += [
            say("user", f"What do we know about design {n}?"),
            call(f"call_{n}"),
            result(f"call_{n}", search_papers(f"design {n}")),
            say("assistant", f"Design {n} was measured at several sites and did well."),
        ]
    return messages


def cold_fit(strategy, messages):
    # Budgets share the default counter's memory, and not that of one that is passed.
    turnkeep.Budget(TOKENS, strategy=strategy, counter=estimate_tokens).fit(messages)


def main():
    parser = harness.parser(__doc__, turns=10, messages=100)
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--messages", type=int, default=1000)
    options, met = parser.parse_args(), True
    sizes = options.messages, 10 * options.messages
    print(f"The research agent: {options.turns} turns, a scripted model, 4,000 tokens\n")
    print("| Strategy | Prompts | Over | Malformed | Share of full history | Same prefix |")
    print("|---|---|---|---|---|---|")
    for strategy in STRATEGIES:
        budget = turnkeep.Budget(TOKENS, strategy=strategy)
        with turnkeep.connect(":memory:") as keep:
            run = research(keep.user("ann"), budget, options.turns)
        over = sum(budget.count(prompt) > TOKENS for prompt in run.prompts)
        malformed = sum(bool(faults(prompt)) for prompt in run.prompts)
        met &= not over and not malformed
        met &= run.prefix_share >= LEAST_PREFIX_SHARE.get(strategy, 0)
        print(
            f"| {strategy} | {len(run.prompts)} | {over} | {malformed} "
            f"| {run.sent / run.unbudgeted:.1%} | {run.prefix_share:.1%} |"
        )

    print("\n`fit` with nothing cached: CPU time, median of nine\n")
    print(f"| Strategy | {sizes[0]:,} messages | {sizes[1]:,} messages | Growth |")
    print("|---|---|---|---|")
    for strategy in STRATEGIES:
        fits = [partial(cold_fit, strategy, history(length)) for length in sizes]
        # The two sizes take turns, so that a change in the machine's speed reaches both.
        rounds = [[timeit(f, timer=time.process_time, number=1) for f in fits] for _ in range(9)]
        short, long = map(median, zip(*rounds, strict=True))
        met &= long / short <= MOST_GROWTH
        print(
            f"| {strategy} | {short * 1000:.0f} ms | {long * 1000:.0f} ms | {long / short:.1f}x |"
        )
    print("\nEvery target is met." if met else "\nA target is missed.")
    return 0 if met or options.quick else 1


if __name__ == "__main__":
    sys.exit(main())
