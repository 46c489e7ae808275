"""Starts Python processes in milliseconds, as forks of one that has both frameworks imported.

That one is itself forked from the tests' process before any test has run, so its modules are as
freshly imported, and neither framework has started.
"""

import fcntl
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import traceback
import warnings
from contextlib import suppress

_requests = None


def open_server():
    global _requests
    _requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork():
        theirs.close()
        return
    theirs = socket.socket(fileno=os.dup2(theirs.detach(), 3))
    _requests.detach()
    _requests = None  # so that what a fork starts is a new interpreter
    os.closerange(4, 1024)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with suppress(BaseException):
        while (received := socket.recv_fds(theirs, 2**18, 32))[0]:
            if not os.fork():
                theirs.close()
                _supervise(json.loads(received[0]), received[1])
            for file in received[1]:
                os.close(file)
    os._exit(0)


def _supervise(request, files):
    """Forks the new process, which reports its id, and then reports its status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    report, *given = files
    if pid := os.fork():
        for file in given:
            os.close(file)
        with suppress(OSError):
            os.write(report, b"%9d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    if request["alone"]:
        os.setsid()
    signal.pthread_sigmask(signal.SIG_SETMASK, request["mask"])
    os.write(report, b"%9d" % os.getpid())  # only now may it be signalled
    os.close(report)
    moved = [
        fcntl.fcntl(file, fcntl.F_DUPFD, max(request["numbers"] + files) + 1) for file in given
    ]
    for file in given:
        os.close(file)
    for file, number in zip(moved, request["numbers"], strict=True):
        os.dup2(file, number)
        os.close(file)
    _run(request)


def _run(request):
    status = 0
    try:
        sys.stdout, sys.stderr = (open(n, "w", buffering=1, closefd=False) for n in (1, 2))  # noqa: SIM115
        os.chdir(request["cwd"])
        os.getppid = lambda: request["parent"]
        os.environ.clear()
        os.environ.update(request["env"])
        sys.path[:0] = request["env"].get("PYTHONPATH", "").split(os.pathsep)
        warnings.resetwarnings()
        warnings._showwarnmsg_impl = lambda own: sys.stderr.write(warnings._formatwarnmsg(own))
        for kind in (DeprecationWarning, ResourceWarning, ImportWarning):
            warnings.simplefilter("ignore", kind)
        warnings.filterwarnings("ignore", ".* found in sys.modules", RuntimeWarning)
        _, name, *sys.argv[1:] = request["words"]
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    except SystemExit as exit:
        status = exit.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    finally:
        os._exit(status)


class Forked(subprocess.Popen):
    """As `Popen`, for `python -m MODULE`. Anything else gets a new interpreter."""

    _report = None

    def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest):
        words = [str(word) for word in args[1:] if word != "-P"]
        if not _requests or args[0] != sys.executable or words[0] != "-m":
            return super()._execute_child(
                args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest
            )
        pipes = rest[3:9]
        standard = [own if own >= 0 else n for n, own in enumerate((pipes[0], pipes[3], pipes[5]))]
        request = {
            "words": words,
            "parent": os.getpid(),
            "cwd": str(cwd or os.getcwd()),
            "env": dict(env or os.environ),
            "numbers": [0, 1, 2, *pass_fds],
            "mask": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
            "alone": rest[-2],
        }
        self._report, theirs = os.pipe()
        socket.send_fds(_requests, [json.dumps(request).encode()], [theirs, *standard, *pass_fds])
        os.close(theirs)
        self._close_pipe_fds(*pipes)
        self.pid = int(os.read(self._report, 9))
        return None

    def poll(self, timeout=0):
        if self._report is None:
            return super().poll()
        if select.select([self._report], [], [], timeout)[0]:
            self.returncode = int(os.read(self._report, 9))
            os.close(self._report)
            self._report = None
        return self.returncode

    def wait(self, timeout=None):
        return super().wait(timeout) if self._report is None else self.poll(timeout)
