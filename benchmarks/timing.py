"""Time calls, and print Markdown tables."""

import time


def time_fastest_call(call, seconds=1.0):
    """Return the fastest call's seconds, the first call's seconds, and the first call's result.

    After the first, calls repeat for about ``seconds``, and at least twice unless one takes over ten.
    """
    start = time.perf_counter()
    result = call()
    times = [time.perf_counter() - start]
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or (len(times) < 3 and times[-1] < 10):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times), times[0], result


def time_interleaved(*calls, seconds=0.4, rounds=4):
    """Return each call's fastest time. Rounds are interleaved, so that other load affects all calls alike."""
    round_times = [[time_fastest_call(call, seconds)[0] for call in calls] for _ in range(rounds)]
    return [min(times) for times in zip(*round_times, strict=True)]


def format_number(number):
    """Round to three significant digits, with no exponent."""
    return "" if number is None else f"{float(f'{number:.3g}'):,.10g}"


def print_row(*cells):
    print(
        "| " + " | ".join(cell if isinstance(cell, str) else format_number(cell) for cell in cells) + " |",
        flush=True,
    )


def print_header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))
