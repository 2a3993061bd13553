"""Two handles do the same random things to a SQLite file and to a service."""

import random

import pytest

import turnkeep


def operation(rng, step):
    session, source = rng.choice("ab"), rng.choice("xy")
    n, flag = rng.randrange(4), rng.random() < 0.5

    def append(user):
        name = {"seq": n} if flag else {"idempotency_key": str(n)}
        turns = user.history.append(session, [{"role": "tool", "content": f"c{n}", **name}])
        return [(turn.content, turn.created) for turn in turns]

    def commit(user):
        with user.thread(session, source=source).write(exclusive=n == 0) as draft:
            draft.add("tool", f"t{step}", ref=f"r{n}" if flag else None)
            if n % 2:
                draft.put(f"k{n}", step)

    def prune(user):
        with user.thread(session, source=source).write() as draft:
            draft.delete([f"k{n}"] * flag)
            draft.delete_turns([f"r{n}"] * (not flag))

    def read(user):
        with user.thread(session, source=source).read() as view:
            return view.revision is None, [turn.content for turn in view.log()], view.records()

    def delete(user):
        if n == 0:
            return len(user.history.delete(session, source=source if flag else None).ids)
        ids = [turn.id for turn in user.history.list(session)][n - 1 : n]
        return len(user.history.delete(ids=ids).ids)

    def transcript(user):
        return [(turn.content, turn.source) for turn in user.history.list(session, limit=n)]

    def sessions(user):
        user.history.pin(session, pinned=flag)
        found = user.history.sessions(source=source if flag else None)
        return {(info.id, info.sources, info.turns, info.pinned) for info in found}

    return rng.choice([append, *[commit, read] * 3, prune, delete, transcript, sessions])


@pytest.mark.parametrize(("seed", "kind"), enumerate(["vendor", "gated", "turnkeep"]))
def test_histories_and_threads_agree(service, tmp_path, seed, kind):
    service.proxy.disguise, service.proxy.strict = kind == "vendor", kind != "turnkeep"
    rng = random.Random(seed)
    options = {"url": str(tmp_path / "a.db"), "embedder": None, "extractor": None}
    with turnkeep.connect(**options) as one, turnkeep.connect(**options) as two:
        pairs = [(keep.user("ann"), service.user()) for keep in (one, two)]
        for step in range(80):
            act, (local, remote) = operation(rng, step), rng.choice(pairs)
            assert act(remote) == act(local), (step, act.__name__)


@pytest.mark.parametrize("seed", range(2))
def test_packs_rows_and_every_connection_agree(service, tmp_path, seed):
    """The packed form is written first, and then the database and the server take turns on it."""
    rng = random.Random(seed)
    with turnkeep.connect(tmp_path / "a.db", embedder=None, extractor=None) as local:
        packing = [service.user()]
        later = [service.stored(), service.direct().user("ann")]
        for step in range(120):
            act, user = operation(rng, step), rng.choice(packing if step < 40 else later)
            assert act(user) == act(local.user("ann")), (step, act.__name__)
