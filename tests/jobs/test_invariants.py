"""Random sequences of commands, failures and killed processes never exceed the budget or lose a result."""

import time
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from qphn import jobs
from qphn.errors import BudgetError, ServiceError
from qphn.ibm import journal
from qphn.jobs import commands
from tests.loopback import TRUNCATED

MAX_EXAMPLES = 10
COMMANDS = st.sampled_from(["submit", "submit", "submit", "status", "collect", "cancel"])
REQUESTS = ["POST /jobs"] * 4 + [
    "GET /jobs",
    r"GET /jobs/\w+",
    "GET .*/results",
    "GET .*/metrics",
    "POST .*/cancel",
]
FAULTS = st.tuples(
    st.sampled_from(REQUESTS), st.sampled_from(["slow", "lost", "dropped", "truncated", 429, 500])
)


class ProcessKilled(BaseException):
    """Once it is raised, the command writes no further file."""


def test_random_command_sequences_keep_budget_and_results(server, write_spec, monkeypatch):
    get_real_time, write_file = time.time, journal.write_atomically
    monkeypatch.setattr(
        commands, "write_results", lambda results: None
    )  # its plot would take most of the time

    class RunMachine(RuleBasedStateMachine):
        run_count, time_offset = 0, 0.0

        @initialize(
            budget=st.sampled_from([10, 25, 60, 100]),
            slowdown=st.sampled_from([1, 1, 5, 12]),
            at_once=st.booleans(),
        )
        def start_run(self, budget, slowdown, at_once):
            server.reset_state()
            server.slowdown, server.at_once, server.accounting = slowdown, at_once, False
            RunMachine.run_count += 1
            self.keys = {"kind": "sweep", "shots": [500, 1000], "out": f"run{self.run_count}"}
            self.budget, self.spec, self.delayed = budget, write_spec(budget=budget, **self.keys), []

        @rule(command=COMMANDS)
        def run_command(self, command):
            if command != "collect" or journal.Journal(self.spec.parent / self.keys["out"]).state.jobs:
                with suppress(BudgetError, ServiceError):
                    getattr(jobs, command)(self.spec)

        @rule(command=COMMANDS, fault=FAULTS, skip=st.integers(0, 1), times=st.sampled_from([1, 9]))
        def run_command_with_fault(self, command, fault, skip, times):
            actions = {
                "slow": self.delayed.append,  # the request takes effect long after the client has given up
                "lost": lambda serve: serve() and None,
                "dropped": lambda serve: None,
                "truncated": lambda serve: (TRUNCATED, serve()[1]),
            }
            pattern, kind = fault
            server.add_fault(pattern, actions.get(kind, lambda serve: (kind, {})), skip=skip, times=times)
            self.run_command(command)
            server.faults.clear()

        @rule(command=COMMANDS, write_count=st.integers(0, 6), dies_before_write=st.booleans())
        def kill_command(self, command, write_count, dies_before_write):
            remaining = [write_count]

            def write_or_die(path, data):
                remaining[0] -= 1
                if remaining[0] >= (0 if dies_before_write else -1):
                    write_file(path, data)
                if remaining[0] < 0:
                    raise ProcessKilled

            with monkeypatch.context() as patch, suppress(ProcessKilled):
                patch.setattr(journal, "write_atomically", write_or_die)
                self.run_command(command)

        @rule(index=st.integers(0, 3), fails=st.sampled_from([False, False, True]))
        def end_job(self, index, fails):
            if queued := [job for job in server.jobs if job.status == "Queued"]:
                job = queued[index % len(queued)]
                job.end("Failed", "calibration", usage=1) if fails else server.run_job(job)

        @rule(is_much_later=st.booleans())
        def catch_up(self, is_much_later):
            while self.delayed:
                self.delayed.pop()()
            for job in server.jobs:
                job.accounted = True
            RunMachine.time_offset += 3600 * is_much_later

        @invariant()
        def check_worst_case_bill(self):
            assert (
                server.billed + sum(job.posted["cost"] for job in server.jobs if job.status == "Queued")
                <= self.budget
            )

        def teardown(self):
            server.faults.clear()
            self.catch_up(is_much_later=True)
            server.run_all()
            status = jobs.status(self.spec)
            assert status.qpu_seconds == status.spent == server.billed <= self.budget
            completed = {job.executions for job in server.jobs if job.status == "Completed"}
            assert status.finished == len(completed)
            job_count, server.slowdown, server.at_once = len(server.jobs), 1, True
            server.quota = 10_000
            assert jobs.submit(write_spec(budget=10_000, **self.keys)).complete
            assert not completed.intersection(job.executions for job in server.jobs[job_count:])

    monkeypatch.setattr(time, "time", lambda: get_real_time() + RunMachine.time_offset)
    run_state_machine_as_test(
        RunMachine,
        settings=settings(max_examples=MAX_EXAMPLES, stateful_step_count=10),
    )
