"""The server, the inspector, the command line, and export and import.

Internal. Programs use `turnkeep.server` and the `turnkeep` command.
"""
