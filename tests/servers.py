"""Real servers on loopback, for a shared cache."""

import logging
import threading
from contextlib import contextmanager
from pathlib import Path

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer
from werkzeug.serving import make_server

PASSWORD = "hunter2-Swordfish"


@contextmanager
def ftp_server(folder="ftp", permissions="elradfmw", **settings):
    """Gives its URL. The `settings` are attributes of pyftpdlib's handler."""
    Path(folder).mkdir(exist_ok=True)
    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())  # Or it logs to standard error.
    authorizer = DummyAuthorizer()
    authorizer.add_user("team", PASSWORD, str(Path(folder).absolute()), permissions)
    handler = type("Handler", (FTPHandler,), {"authorizer": authorizer, "auth_failed_timeout": 0.001, **settings})
    server = FTPServer(("127.0.0.1", 0), handler, ioloop=IOLoop())
    stopped = threading.Event()

    def serve():
        while not stopped.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield f"ftp://team:{PASSWORD}@127.0.0.1:{server.address[1]}"
    finally:
        stopped.set()
        thread.join()


@contextmanager
def http_server(application):
    """Serves a WSGI application, and gives its port."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        yield server.port
    finally:
        server.shutdown()
