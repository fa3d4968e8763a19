"""Hardware runs that are priced first, kept within a budget, and safe to interrupt at any point."""

lazy from qphn.jobs.commands import cancel, collect, plan, status, submit
lazy from qphn.jobs.plans import Plan
lazy from qphn.jobs.results import Results
lazy from qphn.jobs.run_status import Status

__all__ = ["Plan", "Results", "Status", "cancel", "collect", "plan", "status", "submit"]
