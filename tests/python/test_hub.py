"""Fetching config.json, against a mock of the Hub on loopback."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import memplan
import pytest
from samples import MODEL

pytest.importorskip("huggingface_hub")


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        self.server.paths.append(self.path)
        body, status, headers = json.dumps(MODEL).encode(), 200, {"X-Repo-Commit": "a" * 40, "ETag": '"b"'}
        if self.path.startswith("/org/slow/"):
            self.server.closing.wait()
            return b""
        if self.path.startswith("/org/gated/") and self.headers["Authorization"] != "Bearer hf_test":
            body, status, headers = b"", 401, {"X-Error-Code": "GatedRepo"}
        elif self.path.startswith("/org/adapter/"):
            body, status, headers = b"", 404, {"X-Error-Code": "EntryNotFound"}
        elif not self.path.startswith(("/org/open/", "/org/gated/")):
            body, status, headers = b"", 404, {"X-Error-Code": "RepoNotFound"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(python, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.paths, server.closing = [], threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.02,)).start()
    base = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": tmp_path, "HF_HUB_OFFLINE": 0}

    def run(*words, **env):
        return python(*words, **base | {"NO_PROXY": "127.0.0.1"} | env)

    run.estimate = lambda model, **env: run("-m", "memplan", "estimate", "--model", model, **env)
    run.files = lambda: {path for path in server.paths if "/resolve/" in path}
    run.paths = server.paths
    yield run
    server.closing.set()
    server.shutdown()
    server.server_close()


def test_only_the_config_is_fetched_and_only_once(hub):
    done = hub("-c", "import memplan; r = memplan.estimate(model='org/open'); print(r.model, r.parameters.total)")
    assert done.stdout == f"org/open {memplan.estimate(model=MODEL).parameters.total}\n", done.stderr
    assert hub.files() == {"/org/open/resolve/main/config.json"}
    hub.paths.clear()
    assert hub.estimate("org/open").returncode == 0
    assert hub.estimate("Qwen/Qwen2.5-0.5B").returncode == 0
    assert not hub.paths


def test_a_gated_model_needs_the_token(hub):
    assert "gated: ask for access" in hub.estimate("org/gated").stderr
    assert hub.estimate("org/gated", HF_TOKEN="hf_test").returncode == 0


@pytest.mark.parametrize(
    ("model", "words"),
    [("org/missing", "no such model"), ("org/adapter", "has no config.json"), ("org/slow", "timed out")],
)
def test_a_failure_says_why(hub, model, words):
    done = hub.estimate(model, HF_HUB_ETAG_TIMEOUT=1)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert model in done.stderr and words in done.stderr


def test_a_confined_job_asks_nothing(hub):
    assert hub("-m", "memplan", "estimate", "--model", "org/open", "--confine", "none").returncode == 2
    assert not hub.paths


def test_the_time_limit_holds_for_a_download(hub):
    done = hub("-m", "memplan", "estimate", "--model", "org/slow", "--timeout_ms", 300, HF_HUB_ETAG_TIMEOUT=100)
    assert (done.returncode, done.stderr) == (4, "memplan: timed_out: the time limit passed\n")


def test_offline_asks_nothing(hub):
    assert "HF_HUB_OFFLINE" in hub.estimate("org/open", HF_HUB_OFFLINE=1).stderr
    assert not hub.paths


def test_without_the_library_it_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(memplan.UnknownModelError, match="huggingface_hub") as raised:
        memplan.estimate(model="org/open")
    assert raised.value.model == "org/open"
