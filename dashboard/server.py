"""Serves the dashboard to this machine alone. Streamlit's defaults would do much more."""

import socket
import sys
import threading
import webbrowser
from contextlib import suppress

import streamlit as st
import uvicorn
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from streamlit.web.bootstrap import load_config_options

from dashboard import sweeps
from dashboard.app import main
from lowbit_bench.errors import LowbitError

ADDRESS, DEFAULT_PORT = "127.0.0.1", 8501
LOCAL_NAMES = (ADDRESS, "localhost")
# These win over any Streamlit settings of the user's.
OPTIONS = {
    "server.address": ADDRESS,
    "server.baseUrlPath": "",
    "server.headless": True,
    "server.fileWatcherType": "none",
    "browser.gatherUsageStats": False,
    "client.toolbarMode": "viewer",
    "client.showErrorLinks": False,
    "runner.postScriptGC": False,
    "logger.level": "warning",
    "theme.light.primaryColor": "#0072B2",
    "theme.dark.primaryColor": "#2E8BC9",
}


class LocalOnly:
    """Refuses other web pages, whether they rebind their name to this machine or just connect.

    Streamlit would check a foreign origin by looking up this machine's public address.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_local(Headers(scope=scope)):
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            refusal = PlainTextResponse("The dashboard answers only to localhost.", 403)
            await refusal(scope, receive, send)


def _is_local(headers: Headers) -> bool:
    host = headers.get("host", "")
    own = f"http://{host}"
    return host.partition(":")[0] in LOCAL_NAMES and headers.get("origin", own) == own


def serve(db: str | None, port: int | None, open_browser: bool) -> None:
    def page() -> None:
        main(db)

    listener = _listen(port)
    port = listener.getsockname()[1]
    load_config_options(OPTIONS | {"server.port": port})
    app = st.App(page, middleware=[Middleware(LocalOnly)])
    url = f"http://{ADDRESS}:{port}"
    if open_browser:  # it starts meanwhile, and the listener holds its request
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
    with suppress(KeyboardInterrupt):
        sweeps.preload(db)  # not in a thread: it and the server would slow each other severalfold
        print(url, flush=True)
        print("The dashboard is at this address. Ctrl-C stops it.", file=sys.stderr)
        uvicorn.Server(config).run([listener])


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((ADDRESS, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise LowbitError(f"Cannot listen on port {port}: {error.strerror}.") from None
