"""Makes a thread's channel versions unique, for a saver that stores values under them.

`TurnkeepSaver` only counts, so two branches can hold different values at one version.
"""

from langgraph.checkpoint.base import ChannelVersions, CheckpointTuple


class UniqueVersions:
    """Give it a thread's checkpoints, each after its parent. Asked again, it answers the same."""

    def __init__(self) -> None:
        # By checkpoint, its versions as they were and as they become.
        self._known: dict[tuple[str, str], tuple[ChannelVersions, ChannelVersions]] = {}
        self._first_holders: dict[tuple[str, str, object], str] = {}

    def __call__(self, found: CheckpointTuple) -> CheckpointTuple:
        checkpoint, ns = found.checkpoint.copy(), found.config["configurable"]["checkpoint_ns"]
        parent_id = (found.parent_config or {}).get("configurable", {}).get("checkpoint_id", "")
        parents, inherited = self._known.get((ns, parent_id), ({}, {}))
        own_id, old = checkpoint["id"], checkpoint["channel_versions"]
        new = dict(old)
        for channel, version in old.items():
            if parents.get(channel) == version:
                new[channel] = inherited[channel]
            elif self._first_holders.setdefault((ns, channel, version), own_id) != own_id:
                # A saver reads the number before the dot, and a graph compares whole versions.
                new[channel] = f"{version}.{own_id}" if isinstance(version, str) else version
        self._known[ns, own_id] = old, new
        checkpoint["channel_versions"] = new
        checkpoint["versions_seen"] = {
            node: {name: new[name] if old.get(name) == at else at for name, at in seen.items()}
            for node, seen in checkpoint["versions_seen"].items()
        }
        return found._replace(checkpoint=checkpoint)
