"""gRPC and WebSocket, by their own libraries: `serve GRPC_PORT WEBSOCKET_PORT`, or a client's name and its URL."""

import asyncio
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import websockets

MESSAGES = [b"", b"short", bytes(range(256)) * 12_000]


def echo(requests, context):
    yield from requests
    context.set_trailing_metadata([("ended-by", "origin")])
    context.abort(grpc.StatusCode.OUT_OF_RANGE, "no more")


async def serve(grpc_port, websocket_port):
    server = grpc.server(ThreadPoolExecutor(4))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Judge", {"Echo": grpc.stream_stream_rpc_method_handler(echo)})])
    pair = (Path("origin.key").read_bytes(), Path("origin.crt").read_bytes())
    server.add_secure_port(f"127.0.0.1:{grpc_port}", grpc.ssl_server_credentials([pair]))
    server.start()

    async def answer(socket):
        async for message in socket:
            await socket.send(message)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("origin.crt", "origin.key")
    async with websockets.serve(answer, "127.0.0.1", websocket_port, ssl=tls, max_size=None):
        await asyncio.sleep(300)


async def call_grpc(target):
    call = grpc.secure_channel(target, grpc.ssl_channel_credentials()).stream_stream("/Judge/Echo")(iter(MESSAGES), timeout=30)
    echoed = []
    try:
        for message in call:
            echoed.append(message)
    except grpc.RpcError:
        print(echoed == MESSAGES, call.code().name, call.details(), dict(call.trailing_metadata()).get("ended-by"))


async def call_websocket(url):
    async with websockets.connect(url, max_size=None) as socket:
        for message in [*MESSAGES, "text \u00fc"]:
            await socket.send(message)
            assert await socket.recv() == message
        await socket.send(["in ", "frag", "ments"])
        await (await socket.ping())
        print(await socket.recv())
    print(socket.close_code)


asyncio.run({"serve": serve, "grpc": call_grpc, "websocket": call_websocket}[sys.argv[1]](*sys.argv[2:]))
