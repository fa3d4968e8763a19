"""``qphn jobs``: price a hardware run, send it, and collect it later."""

from pathlib import Path
from typing import Annotated

import typer

from qphn.cli.output import Json, print_json, print_progress, print_table
lazy from qphn.jobs import commands
lazy from qphn.jobs.run_status import Status

jobs = typer.Typer(help="Price a run on IBM hardware, send it, and collect it later.", no_args_is_help=True)

SpecPath = Annotated[Path, typer.Argument(help="The TOML file that describes the run.", metavar="SPEC")]
Wait = Annotated[bool, typer.Option("--wait", help="Stay until the jobs have ended. Ctrl-C loses nothing.")]


@jobs.command()
def plan(spec: SpecPath, json: Json = False) -> None:
    """Show what the run would cost, using no QPU time."""
    run_plan = commands.plan(spec)
    if json:
        print_json(run_plan.to_dict())
    else:
        print(run_plan)


@jobs.command()
def submit(spec: SpecPath, wait: Wait = False, json: Json = False) -> None:
    """Send the jobs that are missing or have failed, within the budget."""
    run_status = commands.submit(spec, wait=wait)
    _print_status(run_status, json)
    if run_status.failed:
        raise ValueError(run_status.advice)


@jobs.command()
def status(spec: SpecPath, json: Json = False) -> None:
    """Show each job's state, and store the results that are ready."""
    _print_status(commands.status(spec), json)


@jobs.command()
def collect(spec: SpecPath, wait: Wait = False, json: Json = False) -> None:
    """Write the predictions, a summary and a plot. The exit status is 0 only if the run is complete."""
    results = commands.collect(spec, wait=wait)
    if json:
        print_json(results.to_dict())
    else:
        print_table(results.summary)
    print_progress(f"Wrote {results.folder}.")
    if results.refuted or not results.status.complete:
        raise ValueError(results.describe_failed_checks() or str(results.status))
    print_progress(str(results.status))


@jobs.command()
def cancel(spec: SpecPath, json: Json = False) -> None:
    """Cancel the jobs that have not ended, and keep the finished ones."""
    _print_status(commands.cancel(spec), json)


def _print_status(run_status: Status, json: bool) -> None:
    if json:
        print_json(run_status.to_dict())
        return
    if run_status.jobs:
        print_table(run_status.to_frame().astype(object).fillna(""))
    print(run_status)
