"""The `turnkeep` command."""

import sys
from collections.abc import Callable

import typer

from turnkeep._errors import TurnkeepError, ValidationError
from turnkeep_tools.cli import demo, keys, moving, reading, removing, serve, upkeep
from turnkeep_tools.cli.output import note

app = typer.Typer(
    help="Serve, inspect and maintain a Turnkeep database.",
    no_args_is_help=True,
    add_completion=False,
    # A rich traceback would print local variables, which hold users' text and keys.
    pretty_exceptions_enable=False,
)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Look inside": [
        demo.demo,
        reading.sessions,
        reading.history,
        reading.state,
        reading.memories,
        reading.search,
    ],
    "Remove": [removing.forget, removing.erase, removing.sweep],
    "Move": [moving.export, moving.import_],
    "Operate": [upkeep.status, upkeep.usage, upkeep.worker, upkeep.rekey, serve.serve],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(_command.__name__.rstrip("_"), rich_help_panel=_panel)(_command)
app.add_typer(keys.app, name="keys", rich_help_panel="Operate")


def main() -> None:
    """Run the command. A failure is one message, and exit code 2 for bad input or else 1."""
    try:
        app()
    except (TurnkeepError, ImportError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(2 if isinstance(error, ValidationError) else 1)
