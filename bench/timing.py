"""The time and the memory that a piece of work takes."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor


def timed(work, runs=1, at_least=0.0, clock=time.process_time):
    """The result, and the least seconds of `runs` runs, or of as many more as fit in `at_least` seconds.

    Those further runs are timed in batches: a virtual machine's CPU clock can stand still during one short call.
    """
    times, deadline = [], clock() + at_least
    while len(times) < runs or clock() < deadline:
        start, calls = clock(), 0
        while not calls or clock() - start < at_least / 20:
            result, calls = work(), calls + 1
        times.append((clock() - start) / calls)
    return result, min(times)


def timed_twice(work):
    """The result of one run, its seconds by the clock on the wall, and its CPU seconds."""
    (result, cpu), wall = timed(lambda: timed(work), clock=time.perf_counter)
    return result, wall, cpu


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def each_in_a_fresh_process(work, cases):
    """So that each has a peak memory of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1) as pool:
        yield from pool.map(work, cases)
