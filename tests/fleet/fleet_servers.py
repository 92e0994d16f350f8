"""Servers on loopback: MinIO, and a scripted one for what MinIO will not do on request."""

import contextlib
import http.client
import http.server
import os
import shutil
import socket
import ssl
import subprocess
import threading
import time

ACCESS_KEY = "test-access-key"
SECRET_KEY = "test/secret+key"
BUCKET = "kernels"


def ready(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as client:
        try:
            client.request("GET", "/minio/health/cluster")
            return client.getresponse().status == 200
        except OSError:
            return False


@contextlib.contextmanager
def minio(folder):
    """Yields the endpoint of a MinIO with one bucket."""
    program = shutil.which("minio")
    assert program, "minio is not on PATH; run the tests through ./dev test"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (folder / "data" / BUCKET).mkdir(parents=True)
    env = {
        "HOME": str(folder),
        "PATH": os.environ["PATH"],
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_SITE_REGION": "eu-test-1",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with subprocess.Popen(command, env=env) as server:
        try:
            while not ready(port):
                assert server.poll() is None, "minio ended"
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def make_certificate(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options += " -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


@contextlib.contextmanager
def scripted(answer, certificate=None):
    """Yields the URL of a server that replies with `answer(request)`: status, body and headers."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def reply(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, headers = answer(self)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = reply

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forward(request, endpoint):
    """Passes a request on unchanged, so that its signature still holds."""
    with contextlib.closing(http.client.HTTPConnection(endpoint.removeprefix("http://"))) as client:
        client.request(request.command, request.path, request.body, dict(request.headers))
        response = client.getresponse()
        return response.status, response.read(), {}
