"""An httpGet probe as a command, for each client that an image may have."""

from collections.abc import Iterator

from gpunode.kube.objects import Object

CLIENTS = "curl, python3 or wget"

# As the kubelet: no proxy, no check of the certificate, and any status from 200 to 399.
_PYTHON = (
    "import http.client as h, ssl, sys, urllib.parse as p; u = p.urlsplit(sys.argv[1]); "
    "c = h.HTTPSConnection(u.netloc, context=ssl._create_unverified_context()) "
    "if u.scheme == 'https' else h.HTTPConnection(u.netloc); "
    "c.request('GET', '/' + sys.argv[1].split('/', 3)[3], "
    "headers=dict(a.split(': ', 1) for a in sys.argv[2:])); "
    "s = c.getresponse().status; sys.exit(0 if 200 <= s < 400 else 'HTTP %d' % s)"
)


def commands(request: Object, container: Object) -> Iterator[list[str]]:
    named = {entry.get("name"): entry["containerPort"] for entry in container.get("ports") or []}
    host, port = request.get("host") or "127.0.0.1", named.get(request["port"], request["port"])
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    url = f"{request.get('scheme', 'HTTP').lower()}://{address}/{request.get('path', '').removeprefix('/')}"
    headers = [f"{header['name']}: {header['value']}" for header in request.get("httpHeaders") or []]
    options = [word for header in headers for word in ("--header", header)]
    yield ["curl", "-fsSgk", "--noproxy", "*", "-o", "/dev/null", *options, url]
    yield ["python3", "-I", "-c", _PYTHON, url, *headers]
    insecure = ["--no-check-certificate"] if url.startswith("https") else []
    yield ["wget", "-q", "-Y", "off", "-O", "/dev/null", *insecure, *options, url]
