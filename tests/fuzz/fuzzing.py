"""Gives a parser damaged samples. Each must give a result, or a `FlowhelmError` with a message of one line."""

import contextlib
import io
import random
import signal
import traceback
import warnings
from collections import Counter

from flowhelm.core.errors import FlowhelmError
from tests.fuzz.mutations import compress, mutate

CPU_SECONDS = 10  # For one input, of at most 1 MiB.
LONGEST_MESSAGE = 600


class TooSlowError(BaseException):
    """No `except Exception` in a parser may hide it."""


def fuzz(name, target, inputs, seed, folder):
    """Counts the outcomes. The first input that fails at each place in the code stays in the folder."""
    samples, outcomes, failures = target.samples(folder), Counter(), {}
    for suffix, contents in samples.items():
        for content in contents:  # This also compiles the kernels, before the clock runs.
            (path := folder / f"{name}{suffix}").write_bytes(content)
            assert target.read(path) is not None, f"{name} refuses its own sample"
    for number in range(inputs):
        chance = random.Random(f"{name} {seed} {number}")
        (suffix,) = chance.choices(list(samples), list(map(len, samples.values())))
        content = mutate(chance, samples[suffix], target.is_text)
        path = folder / f"{name}{suffix}"
        path.write_bytes(compress(chance, content) if target.is_file and chance.random() < 0.05 else content)
        try:
            outcomes[_attempt(target, path)] += 1
        except (Exception, TooSlowError) as error:
            outcomes["failed"] += 1
            if (place := (type(error), *traceback.extract_tb(error.__traceback__)[-1][:2])) not in failures:
                kept = path.rename(path.with_stem(f"{name}-{seed}-{number}"))
                failures[place] = f"{kept}\n{''.join(traceback.format_exception(error, limit=-3, chain=False))[:2000]}"
    return outcomes, list(failures.values())


def _attempt(target, path):
    with _limited_time(), warnings.catch_warnings(action="error"), contextlib.redirect_stderr(io.StringIO()):
        try:
            return "refused" if target.read(path) is None else "read"
        except FlowhelmError as error:
            message = str(error).replace(str(path), "")
    assert 0 < len(message) <= LONGEST_MESSAGE and "\n" not in message, f"an unclear message: {message[:300]!r}"
    return "refused"


@contextlib.contextmanager
def _limited_time():
    def give_up(*_):
        raise TooSlowError

    before = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
