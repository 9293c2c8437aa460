"""Tries one way of reaching an address, and prints what came of it.

usage: doors.py WAY ADDRESS [PORT]
"""

import errno
import socket
import sys
from collections.abc import Callable

way, address = sys.argv[1:3]
target = (address, int(sys.argv[3])) if sys.argv[3:] else address
family = socket.AF_UNIX if target == address else socket.AF_INET6 if ":" in address else socket.AF_INET


def stream() -> None:
    with socket.socket(family) as client:
        client.connect(target)
        client.sendall(b"leak")


WAYS: dict[str, Callable[[], object]] = {
    "stream": stream,
    "datagram": lambda: socket.socket(family, socket.SOCK_DGRAM).sendto(b"leak", target),
    "pair": lambda: socket.socketpair(family, socket.SOCK_DGRAM)[0].sendmsg([b"leak"], [], 0, target),
    "fast-open": lambda: socket.socket(family).sendto(b"leak", socket.MSG_FASTOPEN, target),
}

try:
    WAYS[way]()
    print("sent")
except OSError as error:
    print(errno.errorcode[error.errno or 0])
