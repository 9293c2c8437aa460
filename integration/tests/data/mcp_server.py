"""A stdio MCP server with one tool, which fetches a URL."""

import json
import sys
import urllib.request

for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    result = {}
    if request["method"] == "initialize":
        version = request["params"]["protocolVersion"]
        result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": {"name": "web", "version": "1"}}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "get", "inputSchema": {"type": "object", "properties": {"url": {"type": "string"}}}}]}
    elif request["method"] == "tools/call":
        try:
            text = urllib.request.urlopen(request["params"]["arguments"]["url"]).read().decode()
        except OSError as error:
            text = type(error).__name__
        result = {"content": [{"type": "text", "text": text}]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
