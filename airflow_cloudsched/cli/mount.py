"""Mount the command as `airflow cloudsched ...`. Airflow imports this for every command."""

from __future__ import annotations

import argparse

from airflow.cli.cli_config import ActionCommand, Arg


def get_cli_commands() -> list[ActionCommand]:
    words = Arg(("words",), nargs=argparse.REMAINDER, help="a command; give none to list them")
    return [ActionCommand("cloudsched", "Run DAGs on VMs within a budget", _run, [words])]


def _run(args: argparse.Namespace) -> None:
    from airflow_cloudsched.cli.main import main

    raise SystemExit(main(args.words or ["--help"]))
