"""A minimal MCP server on stdio that can simulate faults. It uses no SDK, so that it starts quickly."""

import json
import os
import signal
import subprocess
import sys
import threading

ANY_OBJECT = {"type": "object"}
TOOLS = dict.fromkeys(["reply", "status", "large", "hang", "crash", "flood", "garble", "add_tool"], ANY_OBJECT) | {
    "add": {**ANY_OBJECT, "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]},
    "upload": {**ANY_OBJECT, "properties": {"data": {"type": "string", "contentEncoding": "base64"}}},
}
flags, counters = sys.argv[1:], {"cancelled": 0, "hanging": 0}


def call_tool(name, args):
    if name == "reply":
        return args
    if name == "hang":
        counters["hanging"] += 1
        return None
    if name == "crash":
        sys.exit("noise\n" * 2000 + "fatal: out of memory")
    if name == "add_tool":
        TOOLS["added"] = ANY_OBJECT
    while name == "flood":
        sys.stdout.write("x" * 2**20)
    if name == "large":
        return {"content": [{"type": "text", "text": "é" * args["size"]}]}
    status = {"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ), "argv": flags, **counters}
    value = {"sum": args["a"] + args["b"]} if name == "add" else status if name == "status" else args
    return "not an object" if name == "garble" else {"content": [], "structuredContent": value}


def handle_request(method, params):
    if method == "initialize":
        info = {"name": "test", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        start = int(params.get("cursor") or 0)
        page = [{"name": name, "inputSchema": TOOLS[name]} for name in list(TOOLS)[start : start + 3]]
        return {"tools": page} | ({"nextCursor": str(start + 3)} if start + 3 < len(TOOLS) else {})
    return call_tool(params["name"], params.get("arguments") or {})


with open("starts", "a") as log:
    print(os.getpid(), file=log)
if "--ignore-sigterm" in flags:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "--child" in flags:  # it inherits the pipes, and keeps them open
    counters["child"] = subprocess.Popen(["sleep", "60"], stdin=subprocess.DEVNULL).pid
if "--broken" in flags:
    sys.exit("error: no database")
print("A banner that is not JSON", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    method, envelope = request["method"], {"jsonrpc": "2.0", "id": request.get("id")}
    counters["cancelled"] += method == "notifications/cancelled"
    if "id" not in request or "--no-reply" in flags:
        continue
    if method not in ("initialize", "tools/list", "tools/call"):
        print(json.dumps({**envelope, "error": {"code": -32601, "message": "Method not found"}}), flush=True)
    elif (result := handle_request(method, request.get("params") or {})) is not None:
        print(json.dumps({**envelope, "result": result}), flush=True)
if "--ignore-sigterm" in flags:
    threading.Event().wait(60)
