"""A name server on 127.0.0.9:53 and an origin on 127.0.0.1:80, for a network namespace of their own.

Prints "ready", then each name that it is asked for.
"""

import socket
import threading


def serve_http(listener: socket.socket) -> None:
    while True:
        with listener.accept()[0] as client:
            client.recv(65536)
            client.sendall(b"HTTP/1.0 200 OK\r\n\r\nhello\n")


def serve_dns(server: socket.socket) -> None:
    record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton("127.0.0.1")
    while True:
        query, client = server.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        print("".join(chr(byte) if byte > 32 else "." for byte in question[1:-5]), flush=True)
        count = int(question.endswith(b"\0\1\0\1"))
        header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, count, 0, 0, 0, 0])
        server.sendto(header + question + record * count, client)


dns = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
dns.bind(("127.0.0.9", 53))
threading.Thread(target=serve_http, args=[socket.create_server(("127.0.0.1", 80))]).start()
print("ready", flush=True)
serve_dns(dns)
