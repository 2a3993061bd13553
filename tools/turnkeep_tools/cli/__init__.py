"""The `turnkeep` command."""

import sys
from collections.abc import Callable

import typer

from turnkeep._errors import TurnkeepError, ValidationError
from turnkeep_tools.cli import admin, browse, copy, delete, demo, keys, serve, transfer
from turnkeep_tools.cli.output import print_stderr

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
        browse.sessions,
        browse.history,
        browse.state,
        browse.memories,
        browse.search,
    ],
    "Remove": [delete.forget, delete.erase, delete.scrub, delete.sweep],
    "Move": [copy.copy, transfer.export, transfer.import_],
    "Operate": [
        admin.status,
        admin.usage,
        admin.worker,
        admin.download_model,
        admin.backup,
        admin.restore,
        admin.rekey,
        serve.serve,
    ],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        _name = _command.__name__.rstrip("_").replace("_", "-")
        app.command(_name, rich_help_panel=_panel)(_command)
app.add_typer(keys.app, name="keys", rich_help_panel="Operate")


def main() -> None:
    """Run the command. A failure is one message, and exit code 2 for bad input or else 1."""
    try:
        app()
    except (TurnkeepError, ImportError, OSError) as error:
        print_stderr(f"Error: {error}")
        sys.exit(2 if isinstance(error, ValidationError) else 1)
