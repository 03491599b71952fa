"""What the benchmarks share: a timer, and Markdown tables."""

import time


def best(function, seconds=1.0, runs=3):
    """The shortest time of a call, after one to warm up, over `seconds` and at least `runs`."""
    function()
    times, start = [], time.perf_counter()
    while len(times) < runs or time.perf_counter() - start < seconds:
        before = time.perf_counter()
        function()
        times.append(time.perf_counter() - before)
    return min(times)


def race(*functions, rounds=3):
    """The best time of each. They take turns, so that a slow spell of the machine falls on all."""
    times = [[best(function, 0.4, runs=1) for function in functions] for _ in range(rounds)]
    return [min(column) for column in zip(*times)]


def header(*names):
    """Start a table."""
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    """Add a row to it. Floats get three digits."""
    texts = (f"{float(f'{c:.3g}'):,g}" if isinstance(c, float) else str(c) for c in cells)
    print("|", " | ".join(texts), "|", flush=True)
