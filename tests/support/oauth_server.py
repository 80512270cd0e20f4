"""A loopback MCP server with sessions, optionally behind its own OAuth authorization server."""

import base64
import hashlib
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode


class OAuthServer(ThreadingHTTPServer):
    """Its one tool, `echo`, returns `reply_text`, or else the request's `Authorization` header."""

    request_queue_size = 64

    def __init__(self, *, requires_token=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.requires_token, self.grants_access, self.uses_event_stream = requires_token, True, False
        self.access_tokens, self.refresh_tokens, self.sessions = set(), set(), set()
        self.issued_tokens, self.code_challenges = [], {}
        self.reply_text, self.call_count = None, 0
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def send_json(self, status, value=None, **headers):
        body, content_type = "" if value is None else json.dumps(value), "application/json"
        if self.server.uses_event_stream and value and "jsonrpc" in value:
            body, content_type = f"event: message\ndata: {body}\n\n", "text/event-stream"
        self.send_response(status)
        for name, text in {"Content_Type": content_type, "Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), text)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        origin = self.server.origin
        path, _, query = self.path.partition("?")
        if path.startswith("/.well-known/oauth-protected-resource"):
            self.send_json(200, {"resource": self.server.url, "authorization_servers": [origin]})
        elif path == "/.well-known/oauth-authorization-server":
            paths = {"authorization": "authorize", "token": "token", "registration": "register", "revocation": "revoke"}
            metadata = {f"{name}_endpoint": f"{origin}/{endpoint}" for name, endpoint in paths.items()}
            metadata |= {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            self.send_json(200, metadata | {"issuer": origin, "token_endpoint_auth_methods_supported": ["none"]})
        elif path == "/authorize":
            self.authorize_user(dict(parse_qsl(query)))
        else:
            self.send_json(405)

    def do_DELETE(self):
        self.send_json(200)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if self.path == "/register":
            self.send_json(201, json.loads(body) | {"client_id": "client", "token_endpoint_auth_method": "none"})
        elif self.path == "/token":
            self.issue_tokens(dict(parse_qsl(body)))
        elif self.path == "/revoke":
            self.server.refresh_tokens.discard(dict(parse_qsl(body))["token"])
            self.send_json(200)
        else:
            self.handle_message(json.loads(body))

    def authorize_user(self, query):
        code = secrets.token_hex(8)
        self.server.code_challenges[code] = query["code_challenge"]
        result = {"code": code} if self.server.grants_access else {"error": "access_denied"}
        self.send_json(302, Location=f"{query['redirect_uri']}?{urlencode(result | {'state': query['state']})}")

    def issue_tokens(self, form):
        server = self.server
        if form["grant_type"] == "refresh_token":  # each refresh token works once
            is_valid = form["refresh_token"] in server.refresh_tokens
            server.refresh_tokens.discard(form["refresh_token"])
        else:
            challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            is_valid = server.code_challenges.pop(form["code"], None) == challenge.decode().rstrip("=")
        if not is_valid:
            return self.send_json(400, {"error": "invalid_grant"})
        access_token, refresh_token = secrets.token_hex(16), secrets.token_hex(16)
        server.access_tokens.add(access_token)
        server.refresh_tokens.add(refresh_token)
        server.issued_tokens += [access_token, refresh_token]
        tokens = {"access_token": access_token, "refresh_token": refresh_token}
        return self.send_json(200, tokens | {"token_type": "Bearer", "expires_in": 3600})

    def handle_message(self, message):
        server, method, authorization = self.server, message.get("method"), self.headers.get("Authorization", "")
        if server.requires_token and authorization.removeprefix("Bearer ") not in server.access_tokens:
            return self.send_json(401, WWW_Authenticate='Bearer error="invalid_token"')
        reply = {"jsonrpc": "2.0", "id": message.get("id")}
        if method == "initialize":
            server.sessions.add(session := secrets.token_hex(8))
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "t", "version": "1"}}
            return self.send_json(200, reply | {"result": result}, Mcp_Session_Id=session)
        if (session := self.headers.get("Mcp-Session-Id")) not in server.sessions:
            return self.send_json(404 if session else 400)
        if method == "tools/list":
            tools = [{"name": "echo", "inputSchema": {"type": "object"}}]
            return self.send_json(200, reply | {"result": {"tools": tools}})
        if method == "tools/call":
            server.call_count += 1
            content = [{"type": "text", "text": server.reply_text or authorization}]
            return self.send_json(200, reply | {"result": {"content": content}})
        return self.send_json(202)

    def log_message(self, *args):
        pass
