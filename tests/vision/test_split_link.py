"""A split model's link when the network misbehaves, and its two bundles when writing is cut off."""

import shutil
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import edgekit
from tests.support import shapes
from tests.support.tools import cli, cli_json, manifest

PHOTO = shapes.picture(501)


@pytest.fixture(scope="module")
def flags(shapes_onnx, photos):
    known = "--preprocess", shapes.PREPROCESS, "--labels", ",".join(shapes.CLASSES)
    return shapes_onnx["source"], *known, "--calibration", photos, "--quant", "f32"


@pytest.fixture(scope="module")
def made(flags, tmp_path_factory):
    cli_json("split", *flags, "--cut", "blocks.2.0", "-o", folder := tmp_path_factory.mktemp("out"))
    return folder


@contextmanager
def answering(*pieces, pause_s=0.0):
    """Gives the port of a server that sends these bytes, and the keys that it is sent."""
    keys = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            keys.append(self.headers["authorization"])
            self.rfile.read(int(self.headers["content-length"]))
            with suppress(OSError):
                for piece in pieces:
                    self.wfile.write(piece)
                    time.sleep(pause_s)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port, keys
        finally:
            server.shutdown()


def head(status):
    return f"HTTP/1.1 {status} X\r\nLocation: /login\r\nContent-Length: 0\r\n\r\n".encode()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "LOCALHOST", "127.1"])
def test_loopback_is_never_proxied(made, monkeypatch, host):
    with answering(head(503)) as (proxy, leaked), answering(head(503)) as (port, arrived):
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy}")
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        model = edgekit.load(made / "device", server=f"http://{host}:{port}", api_key="secret")
        with pytest.raises(edgekit.LinkError):
            model.predict(PHOTO)
    assert (leaked, arrived) == ([], ["Bearer secret"])


@pytest.mark.parametrize("status", [204, 302, 307, 407])
def test_an_answer_from_the_network_itself_is_a_failed_link(made, status):
    with answering(head(status)) as (port, _):
        url = f"http://127.0.0.1:{port}"
        with pytest.raises(edgekit.LinkError, match=f"answered {status}"):
            edgekit.load(made / "device", server=url).predict(PHOTO)
        with pytest.warns(UserWarning, match="runs here"):
            found = edgekit.load(made / "whole", server=url).predict(PHOTO)
    assert found == edgekit.load(made / "whole").predict(PHOTO)


def test_a_reply_that_drips_is_a_failed_link(made):
    """The whole reply is right, and would take 15 seconds."""
    size = 4 * len(shapes.CLASSES)
    reply = f"HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n".encode() + bytes(size)
    drops = [bytes([byte]) for byte in reply]
    with answering(*drops, pause_s=15 / len(drops)) as (port, _):
        model = edgekit.load(made / "device", server=f"http://127.0.0.1:{port}")
        with pytest.raises(edgekit.LinkError, match="within 10 s"):
            model.predict(PHOTO)


@pytest.mark.parametrize("moment", ["copying", "swapping"])
def test_an_interrupted_split_leaves_both_earlier_bundles(
    made, flags, tmp_path, monkeypatch, moment
):
    output = Path(shutil.copytree(made, tmp_path / "out"))
    copy, rename, interrupted = shutil.copyfile, Path.rename, []

    def copyfile(source, target, **options):
        if Path(source).name == "device.onnx" and Path(target).parent.name == "bundle":
            interrupted.append(target)
            raise KeyboardInterrupt
        return copy(source, target, **options)

    def renamed(source, target):
        if target == output / "device" and not interrupted:
            interrupted.append(target)
            raise KeyboardInterrupt
        return rename(source, target)

    if moment == "copying":
        monkeypatch.setattr(shutil, "copyfile", copyfile)
    else:
        monkeypatch.setattr(
            "edgekit_converters.storage.workspace._exchange", lambda *folders: False
        )
        monkeypatch.setattr(Path, "rename", renamed)
    assert cli("split", *flags, "--cut", "blocks.1.0", "-o", output).exit_code and interrupted
    assert sorted(path.name for path in output.iterdir()) == ["device", "whole"]
    for name in ("device", "whole"):
        assert manifest(output / name) == manifest(made / name)
        cli_json("inspect", output / name)
