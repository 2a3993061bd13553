"""The `turnkeep` command."""

import sys

import typer

from turnkeep._errors import TurnkeepError, ValidationError
from turnkeep.cli import keys, serve

app = typer.Typer(
    help="Serve, inspect and maintain a Turnkeep database.",
    no_args_is_help=True,
    add_completion=False,
    # A rich traceback would print local variables, which hold users' text and keys.
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.add_typer(keys.app, name="keys")


def main() -> None:
    """Run the command. A failure is one message, and exit code 2 for bad input or else 1."""
    try:
        app()
    except (TurnkeepError, ImportError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, ValidationError) else 1)
