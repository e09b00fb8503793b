"""Pressing Ctrl-C while something runs."""

import signal
import threading

import pytest


def interrupt(run, seconds, of_cpu_time=False):
    """Expect KeyboardInterrupt after so long. Windows has no timer signals, so there a thread waits."""
    number, timer = signal.SIGINT, None
    if hasattr(signal, "setitimer"):
        number, timer = (
            (signal.SIGVTALRM, signal.ITIMER_VIRTUAL) if of_cpu_time else (signal.SIGALRM, signal.ITIMER_REAL)
        )
    previous = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            if timer is None:
                threading.Timer(seconds, signal.raise_signal, [number]).start()
            else:
                signal.setitimer(timer, seconds)
            run()
    finally:
        signal.signal(number, previous)
