"""This checkout's timings divided by those of another checkout, such as the last release.

Each checkout has a worker process. Their rounds are interleaved, so that other load affects both alike.
"""

import argparse
import contextlib
import functools
import gc
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import interfaces
import paper
import workloads
from sklearn.datasets import make_friedman1
from timing import print_header, print_row

import qphn

MAX_RATIO = 1.1
SECONDS_PER_ROUND = 0.05
# A case has rounds until it has taken SECONDS_PER_CASE, within these limits.
SECONDS_PER_CASE, MIN_ROUND_COUNT, MAX_ROUND_COUNT = 6, 3, 15
NOISY_SHAPES = [(1, 1, 100), (2, 2, 100), (4, 2, 32)]


def list_step_cases():
    """Yield the name of each case, and a function that returns the call to time."""
    for shape in workloads.SHAPES + workloads.EXTREME_SHAPES + interfaces.THREAD_SHAPES:
        yield f"step {shape}", lambda shape=shape: workloads.make_standard_workload(*shape).make_qphn_step()
    for name, make_workload in workloads.FAMILIES.items():
        for size in workloads.FAMILY_SIZES:
            yield f"family {name} {size}", lambda f=make_workload, size=size: f(*size).make_qphn_step()
    for name, build_call in interfaces.SCALING_CASES.items():
        for factor in (1, 10):
            yield f"scaling {name}, times {factor}", functools.partial(build_call, factor)

    def build_noisy_step(shape, backend_type, device):
        return workloads.make_standard_workload(*shape).make_qphn_step(backend_type(1024, device, seed=1))

    backends = (qphn.Simulator, "fake_manila"), (qphn.Simulator, "fake_sherbrooke"), (qphn.Aer, "fake_manila")
    for shape in NOISY_SHAPES:
        for backend_type, device in backends:
            name = f"noise {backend_type.__name__}, {device} {shape}"
            yield name, functools.partial(build_noisy_step, shape, backend_type, device)


def list_interface_cases(directory):
    @functools.lru_cache(1)
    def build_calls(size):
        return interfaces.build_calls(workloads.FAMILIES["trainable scales"](*size), directory)

    for size in interfaces.INTERFACE_SIZES:
        for name in build_calls(interfaces.INTERFACE_SIZES[0]):
            yield f"interface {name} {size}", lambda name=name, size=size: build_calls(size)[name]
    for name, call in interfaces.build_cold_starts(directory).items():
        yield f"start {name}", lambda call=call: call
    yield "paper 1,000 epochs", lambda: paper.fit_phn

    def build_fit(generate_data, row_count):
        return functools.partial(qphn.PHNRegressor().fit, *generate_data(row_count))

    generators = {
        "two sinusoids on a trend": workloads.generate_two_sinusoids,
        "Friedman's function": functools.partial(make_friedman1, noise=1, random_state=0),
    }
    for name, generate_data in generators.items():
        for row_count in (10_000, 100_000):
            yield (
                f"estimator {name}, {row_count:,} rows",
                functools.partial(build_fit, generate_data, row_count),
            )


def serve_cases(directory):
    """Print the cases' names. Then, for each name on the standard input, print the fastest call's seconds."""
    cases = dict([*list_step_cases(), *list_interface_cases(directory)])
    print(json.dumps(list(cases)), flush=True)

    @functools.lru_cache(1)
    def prepare_call(name):
        call = cases[name]()
        call()  # compiles
        gc.freeze()  # or each full collection would walk all of torch and Qiskit
        return call

    for line in sys.stdin:
        call, times = prepare_call(json.loads(line)), []
        while sum(times) < SECONDS_PER_ROUND:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        print(min(times), flush=True)
    gc.unfreeze()  # or Triton's bindings report the frozen objects as leaks


def time_case(workers, name):
    """Return each worker's seconds in each round."""
    rounds, deadline = [], time.perf_counter() + SECONDS_PER_CASE
    while len(rounds) < (MAX_ROUND_COUNT if time.perf_counter() < deadline else MIN_ROUND_COUNT):
        rounds.append([])
        for worker in workers:
            print(json.dumps(name), file=worker.stdin, flush=True)
            rounds[-1].append(float(worker.stdout.readline()))
    return rounds


def compare_checkouts(baseline, pattern):
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, Path(__file__).resolve(), checkout, "--worker"],
                    env=os.environ | {"PYTHONPATH": str(checkout)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for checkout in (baseline.resolve(), Path(__file__).resolve().parents[1])
        ]
        names, _ = (json.loads(worker.stdout.readline()) for worker in workers)
        print_header("case", "baseline, ms", "this checkout, ms", "median ratio", f"over {MAX_RATIO}")
        for name in filter(re.compile(pattern).search, names):
            rounds = time_case(workers, name)
            ratio = statistics.median(seconds / baseline_seconds for baseline_seconds, seconds in rounds)
            medians = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
            print_row(name, *medians, ratio, "yes" * (ratio > MAX_RATIO))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="a checkout, as `git worktree add` makes")
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that selects cases")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        with tempfile.TemporaryDirectory() as worker_directory:
            serve_cases(worker_directory)
    else:
        compare_checkouts(options.baseline, options.pattern)
