"""Run a command with loopback as its only network: `python tests/interop/offline.py COMMAND...`.

Needs Linux, and either root or unprivileged user namespaces. Without them the command is not run.
"""

import ctypes
import os
import socket
import struct
import sys
from pathlib import Path

REFUSED = 125
_NEW_USER_NAMESPACE, _NEW_NETWORK_NAMESPACE = 0x10000000, 0x40000000
_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 1
_INTERFACE_REQUEST = struct.Struct("16sH22x")


def _flags(name: str, request: int = _GET_FLAGS, flags: int = 0) -> int:
    import fcntl

    with socket.socket() as handle:
        answer = fcntl.ioctl(handle, request, _INTERFACE_REQUEST.pack(name.encode(), flags))
    return _INTERFACE_REQUEST.unpack(answer)[1]


def is_offline() -> bool:
    # Some kernels put idle tunnel devices into every namespace, so only interfaces that are up count.
    return sys.platform == "linux" and [name for _, name in socket.if_nameindex() if _flags(name) & _UP] == ["lo"]


def _leave_the_network() -> None:
    if sys.platform != "linux":
        raise OSError("network namespaces need Linux")
    libc = ctypes.CDLL(None, use_errno=True)
    user, group = os.geteuid(), os.getegid()
    if libc.unshare(_NEW_NETWORK_NAMESPACE) != 0:
        if libc.unshare(_NEW_USER_NAMESPACE | _NEW_NETWORK_NAMESPACE) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _flags("lo", _SET_FLAGS, _flags("lo") | _UP)
    if not is_offline():
        raise OSError("another interface is still up")


def main(command: list[str]) -> int:
    if not command:
        print(__doc__, file=sys.stderr)
        return 2
    try:
        _leave_the_network()
    except OSError as error:
        print(f"Not running {command[0]}: cannot cut off the network ({error}).", file=sys.stderr)
        return REFUSED
    # No proxy can be reached from here, and one would swallow the requests to loopback.
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
    return 127


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
