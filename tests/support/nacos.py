"""A stand-in for Nacos's skill API. test_nacos_server.py holds it to a real server's behaviour."""

import email
import email.policy
import io
import itertools
import json
import os
import re
import secrets
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PASSWORD = "p@ss/word#1"
REAL_SERVER = os.environ.get("AGENTSKILLS_TEST_NACOS")
_clock = itertools.count(1)


class Refusal(Exception):
    """The HTTP status and Nacos's own code."""


class Nacos(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"nacos://admin:p%40ss%2Fword%231@127.0.0.1:{self.server_port}"
        self.skills = {}  # By namespace and name.
        self.tokens = {}  # With the time at which each expires.
        self.token_seconds = 18000
        self.seen = []
        self.override = None  # A status and a body for every request; or "hang".
        self.review = False
        self.anonymous = ()  # The endings of the paths that need no login.
        self.text_endings = (".csv", ".md", ".txt")  # Files that it decodes as UTF-8.
        self.lag = 0  # How many downloads miss a write, as while Nacos fills its cache.
        self.stopping = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *exc_info):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # Clients leave on purpose.

    def answer(self, method, path, fields, token):
        if path in ("/v3/auth/user/login", "/v1/auth/users/login"):
            if (fields["username"], fields["password"]) != ("admin", PASSWORD):
                raise Refusal(500, None)
            self.tokens[token := secrets.token_hex(8)] = time.monotonic() + self.token_seconds
            return json.dumps({"accessToken": token, "tokenTtl": self.token_seconds}).encode()
        is_open = path.endswith(self.anonymous)
        if self.tokens.get(token, 0) < time.monotonic() and not is_open:
            raise Refusal(403, 10001)
        skills = self.skills.setdefault(fields.get("namespaceId", "public"), {})
        if path.endswith(("/client/ai/skills", "/version/download")):
            if not (skill := skills.get(fields.get("name") or fields["skillName"])):
                raise Refusal(404, 20004)
            return _download(skill, fields, is_admin="/admin/" in path)
        data = self._admin(method, path.removeprefix("/v3/admin/ai/skills"), fields, skills)
        return json.dumps({"code": 0, "message": "success", "data": data}).encode()

    def _admin(self, method, route, fields, skills):
        if route == "/list":
            number, size = int(fields["pageNo"]), int(fields["pageSize"])
            items = sorted(map(_summary, list(skills.values())), key=lambda s: -s["updateTime"])
            return {
                "totalCount": len(items),
                "pageNumber": number,
                "pagesAvailable": -(-len(items) // size),
                "pageItems": items[(number - 1) * size : number * size],
            }
        if route == "/upload":
            return self._upload(fields["file"], fields["overwrite"] == "true", skills)
        if (method, route) == ("DELETE", ""):
            skills.pop(fields["skillName"], None)
            return "ok"
        if not (skill := skills.get(fields["skillName"])):
            raise Refusal(404, 20004)
        if method == "GET":
            versions = [
                {"version": number, "status": each["status"], "createTime": each["created"]}
                for number, each in reversed(skill["versions"].items())
            ]
            return {**_summary(skill), "versions": versions}
        return self._change(route, fields, skill)

    def _change(self, route, fields, skill):
        skill |= {"updated": next(_clock), "lag": self.lag, "old_labels": skill["labels"]}
        if route == "/submit":
            version = fields.get("version") or _draft(skill)
            skill["versions"][version]["status"] = "reviewing" if self.review else "online"
            skill["labels"] = skill["labels"] | ({} if self.review else {"latest": version})
            return version
        if route == "/offline":
            skill["versions"][fields["version"]]["status"] = "offline"
        elif route == "/draft":
            skill["versions"].pop(_draft(skill), None)
        elif route == "/labels":
            skill["labels"] = json.loads(fields["labels"])
        else:
            skill["scope"] = fields["scope"]
        return "ok"

    def _upload(self, data, overwrite, skills):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        name = next(iter(files)).partition("/")[0]
        new = {"name": name, "labels": {}, "scope": "PRIVATE", "versions": {}, "downloads": 0}
        skill = skills.setdefault(name, new)
        if (version := _draft(skill)) and not overwrite:
            raise Refusal(409, 20005)
        markdown = files.pop(f"{name}/SKILL.md").decode()
        version = version or _next_version(markdown, skill["versions"])
        files = {
            path: content.decode(errors="replace") if path.endswith(self.text_endings) else content
            for path, content in files.items()
            if content.strip()
        }
        only_markdown = {f"{name}/SKILL.md": _stamped(markdown, name, version)}
        skill["versions"][version] = {
            "status": "draft",
            "created": next(_clock),
            "zip": _zipped(only_markdown | files),
            "partial_zip": _zipped(only_markdown),
        }
        skill |= {"updated": next(_clock), "lag": self.lag, "old_labels": skill["labels"]}
        return name


def _summary(skill):
    return {
        "name": skill["name"],
        "enable": True,
        "scope": skill["scope"],
        "labels": skill["labels"],
        "editingVersion": _draft(skill),
        "onlineCnt": sum(each["status"] == "online" for each in skill["versions"].values()),
        "updateTime": skill["updated"],
        "downloadCount": skill["downloads"],
    }


def _draft(skill):
    return next((n for n, each in skill["versions"].items() if each["status"] == "draft"), None)


def _download(skill, fields, is_admin):
    is_late, skill["lag"] = skill["lag"] > 0, skill["lag"] - 1
    labels = skill["old_labels" if is_late else "labels"]
    number = fields.get("version") or labels.get(fields.get("label", "latest"))
    version = skill["versions"].get(number)
    is_served = version and version["status"] == "online"
    if not (version if is_admin else is_served and not (is_late and "version" in fields)):
        raise Refusal(404, 20004)
    skill |= {"updated": next(_clock), "downloads": skill["downloads"] + 1}
    return version["partial_zip" if is_late and is_admin else "zip"]


def _next_version(markdown, taken):
    found = re.search(r"(?m)^version: (.+)", markdown.partition("\n---\n")[0])
    if (wanted := found[1] if found else "0.0.1") not in taken:
        return wanted
    numbers = [[int(part) for part in each.split(".")] for each in taken if each.count(".") == 2]
    major, minor, patch = max(numbers, default=[0, 0, 0])
    return f"{major}.{minor}.{patch + 1}"


def _stamped(markdown, name, version):
    """Nacos rewrites lines without parsing them, so it overwrites nested keys too."""
    head, end, body = markdown.removeprefix("---\n").partition("\n---\n")
    for key, value in (("name", name), ("version", version)):
        head, count = re.subn(rf"(?m)^( *{key}):.*", rf"\1: {value}", head)
        head = head if count else f"{key}: {value}\n{head}"
    return f"---\n{head}{end}{body}"


def _zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return buffer.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def respond(self):
        server, url = self.server, urlsplit(self.path)
        server.seen.append(self.path)
        fields = dict(parse_qsl(url.query)) | self._form()
        token = self.headers["accessToken"]
        if "/admin/" in url.path:
            token = (self.headers["Authorization"] or "").removeprefix("Bearer ")
        if server.override == "hang":
            server.stopping.wait(20)
            return
        try:
            path = url.path.removeprefix("/nacos")
            status, body = server.override or (
                200,
                server.answer(self.command, path, fields, token),
            )
        except Refusal as refusal:
            status, code = refusal.args
            body = json.dumps({"message": "refused"} | ({"code": code} if code else {})).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def _form(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.headers.get_content_maintype() != "multipart":
            return dict(parse_qsl(body.decode()))
        header = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        parts = email.message_from_bytes(header + body, policy=email.policy.HTTP).iter_parts()
        return {
            part.get_param("name", header="content-disposition"): (
                part.get_payload(decode=True) if part.get_filename() else part.get_content()
            )
            for part in parts
        }
