"""Calls a function in a child process, so that a crash in native code is an error and not our end."""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar

from tfemu.errors import RunError

Result = TypeVar("Result")

_WATCHDOG_STATUS = 1
_WINDOWS_FAULTS = 0xC0000000


class Crash(RunError):
    """The child gave no answer: it died, or took too long. The message completes "LiteRT ..."."""


class TooSlow(Crash):
    """The child ran past its timeout."""


def with_memory_cap(size: int, function: Callable[..., Result], *arguments: Any) -> Result:
    """In a child, call a function whose allocations fail past this size. Only Linux enforces it."""
    if sys.platform == "linux":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if size < (sys.maxsize if soft == resource.RLIM_INFINITY else soft):
            resource.setrlimit(resource.RLIMIT_DATA, (size, hard))
    return function(*arguments)


def call_isolated(function: Callable[..., Result], *arguments: Any, timeout: float | None = None) -> Result:
    """Return `function(*arguments)` from a new Python process, or raise what it raises, or raise Crash.

    The function must be importable, and its arguments and result picklable. What it prints is dropped.
    """
    request = pickle.dumps((function, arguments))
    try:
        child = subprocess.run(_command(_serve_once), input=request, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise _too_slow(timeout) from None
    result: Result = _outcome(child.returncode, child.stdout, child.stderr)
    return result


class Worker:
    """As `call_isolated`, in one child that keeps its state from call to call.

    The child starts with the first call, and again after a crash or Ctrl-C. It ends with this object.
    """

    _child: subprocess.Popen[bytes] | None
    _stop: Callable[[], object]

    def __init__(self) -> None:
        self._forget()

    def call(self, function: Callable[..., Result], *arguments: Any, timeout: float | None = None) -> Result:
        if self._owner != os.getpid():
            self._forget()
        with self._lock:
            result: Result = _outcome(0, self._exchange(pickle.dumps((function, arguments)), timeout))
        return result

    def _exchange(self, request: bytes, timeout: float | None) -> bytes:
        child = self._child if self._child and self._child.poll() is None else self._start()
        assert child.stdin and child.stdout
        started = time.monotonic()
        try:
            pickle.dump((request, timeout), child.stdin)
            child.stdin.flush()
            answer: bytes = pickle.load(child.stdout)
        except BaseException as error:
            # After Ctrl-C, the next call would otherwise read this one's answer.
            self._stop()
            if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                is_late = timeout and time.monotonic() - started >= timeout
                if is_late and child.returncode == _WATCHDOG_STATUS:
                    raise _too_slow(timeout) from None
                raise _death(child.returncode, timeout) from None
            raise
        return answer

    def _start(self) -> subprocess.Popen[bytes]:
        self._stop()
        pipe, sink = subprocess.PIPE, subprocess.DEVNULL
        self._child = subprocess.Popen(
            _command(_serve), stdin=pipe, stdout=pipe, stderr=sink, start_new_session=True
        )
        self._stop = weakref.finalize(self, _end, self._child, self._owner)
        return self._child

    def _forget(self) -> None:
        """A forked caller needs a child of its own."""
        self._owner, self._lock = os.getpid(), threading.Lock()
        self._child, self._stop = None, lambda: None


class ForkServer:
    """As `call_isolated`, in milliseconds: each child is a fork of one process that has run `warm_up`.

    We never fork ourselves, since the caller may have threads. The server starts with the first call.
    """

    def __init__(self, warm_up: Callable[[], object]) -> None:
        self._warm_up, self._server = warm_up, Worker()

    def call(self, function: Callable[..., Result], *arguments: Any, timeout: float) -> Result:
        if not hasattr(os, "fork"):
            return call_isolated(function, *arguments, timeout=timeout)
        request = pickle.dumps((function, arguments))
        status, answer = self._server.call(_answer_in_fork, self._warm_up, request, timeout)
        result: Result = _outcome(status, answer, timeout=timeout)
        return result


def _end(child: subprocess.Popen[bytes], owner: int) -> None:
    if owner != os.getpid():
        return
    with suppress(OSError), child:
        if child.poll() is None:
            # Its forks are in its group.
            os.killpg(child.pid, signal.SIGKILL) if hasattr(os, "killpg") else child.kill()
    child.wait()


def _command(entry: Callable[[], None]) -> list[str]:
    # Unlike multiprocessing, this never imports the caller's script, which may have no `__main__` guard.
    code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import {entry.__name__} as f; f()"
    return [sys.executable, "-c", code, *map(str, sys.path)]


def _too_slow(timeout: float | None) -> Crash:
    return TooSlow(f"did not finish in {timeout:g} s")


def _death(status: int, timeout: float | None, log: bytes = b"") -> Crash:
    if status >= _WINDOWS_FAULTS:
        return Crash(f"crashed with exception {status:#x}")
    if status >= 0:
        last_words = log.decode(errors="replace").strip().splitlines()[-1:]
        return Crash(": ".join([f"exited with status {status}", *last_words]))
    if timeout and status == -signal.SIGALRM:
        return _too_slow(timeout)
    return Crash(f"crashed with signal {-status} ({signal.strsignal(-status)})")


def _outcome(status: int, answer: bytes, log: bytes = b"", timeout: float | None = None) -> Any:
    if status or not answer:
        raise _death(status, timeout, log)
    result, error = pickle.loads(answer)
    if error is not None:
        raise error
    return result


def _answer(request: bytes) -> bytes:
    function, arguments = pickle.loads(request)
    try:
        return pickle.dumps((function(*arguments), None))
    except Exception as error:
        return pickle.dumps((None, error))


def _private_output() -> IO[bytes]:
    """Native code may print, so the answers get standard output to themselves."""
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return output


def _serve_once() -> None:
    with _private_output() as output:
        output.write(_answer(sys.stdin.buffer.read()))


def _serve() -> None:
    with _private_output() as output, suppress(EOFError):
        while True:
            request, timeout = pickle.load(sys.stdin.buffer)
            _die_after(timeout)
            answer = _answer(request)
            _die_after(None)
            pickle.dump(answer, output)
            output.flush()


def _die_after(seconds: float | None) -> None:
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    elif seconds:
        # Windows has no alarm. This watchdog needs no lock that native code could hold.
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def _answer_in_fork(warm_up: Callable[[], object], request: bytes, timeout: float) -> tuple[int, bytes]:
    warm_up()
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            _die_after(timeout)
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(_answer(request))
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        answer = pipe.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), answer
