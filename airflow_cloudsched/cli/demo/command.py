"""The demo's arguments. The rest loads only when the demo runs."""

from __future__ import annotations

import argparse
from pathlib import Path


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "start a real Airflow on loopback, and run a DAG on local VMs at pretend prices"
    parser = subparsers.add_parser("demo", help=summary, description=summary)
    parser.add_argument(
        "--workflow", type=Path, metavar="FILE", help="replay this WfFormat file, not the example"
    )
    parser.add_argument(
        "--time-scale", type=float, default=1.0, metavar="K", help="multiply FILE's runtimes by K"
    )
    parser.add_argument("--max-cost", default="1", metavar="USD", help="the run's limit (1)")
    parser.add_argument(
        "--home",
        type=Path,
        default=Path("cloudsched-demo"),
        metavar="DIR",
        help="the Airflow home (./cloudsched-demo)",
    )
    parser.add_argument("--exit", action="store_true", help="stop Airflow when the run ends")
    parser.add_argument("--json", action="store_true", help="print JSON alone on standard output")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from airflow_cloudsched.cli.demo.run import run_demo

    return run_demo(args)
