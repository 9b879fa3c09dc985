"""The commands that stand for an httpGet probe, each run against a server on loopback."""

import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gpunode.cluster.workloads.http_command import commands


class Health(BaseHTTPRequestHandler):
    def do_GET(self):
        is_well = (self.path, self.headers["Host"]) == ("/up?deep=[1]", "model")
        self.send_response(200 if is_well else 503)
        self.end_headers()


@pytest.mark.parametrize("client", ["curl", "python3", "wget"])
def test_a_client_sends_the_probes_request_and_fails_with_the_server(client):
    if not shutil.which(client):
        pytest.skip(f"{client} is not installed")
    with HTTPServer(("127.0.0.1", 0), Health) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def passes(path):
            request = {"port": server.server_port, "path": path}
            request["httpHeaders"] = [{"name": "Host", "value": "model"}]
            argv = next(command for command in commands(request, {}) if command[0] == client)
            return subprocess.run(argv, env={"PATH": os.environ["PATH"]}, check=False).returncode == 0

        answers = passes("/up?deep=[1]"), passes("/down")
        server.shutdown()
    assert answers == (True, False)
