"""A script that runs a server out of Ray's reach, and has it stop cleanly when its actor ends.

When an actor ends, Ray sends SIGKILL to its children and to its process group, which would leave
the server no time for its last snapshot. So this process is the child that dies. The server runs
below it in a session of its own, and the kernel sends it SIGTERM when this process is gone.

The arguments are the actor's process id and the server's command. The first line of output is the
server's process id.
"""

import ctypes
import os
import signal
import sys

PR_SET_PDEATHSIG = 1


def stop_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    if os.getppid() != parent:  # it died before the call above
        sys.exit(1)


def main(actor: str, *command: str) -> None:
    stop_with(int(actor))
    supervisor = os.getpid()
    if server := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(server, 0)[1]))
    os.setsid()
    stop_with(supervisor)
    print(os.getpid(), flush=True)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error}")


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    main(*sys.argv[1:])
