"""An agent that runs the Python it is sent, and answers with the variable `result`."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        self.answer("ready")

    def do_POST(self):
        source = self.rfile.read(int(self.headers["content-length"]))
        names = {"os": os, "Path": Path, "result": None}
        try:
            exec(source, names)
        except Exception as error:
            names["result"] = f"{type(error).__name__}: {error}"
        self.answer(names["result"])

    def answer(self, result):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(result).encode())


ThreadingHTTPServer(("0.0.0.0", int(os.environ["PORT"])), Handler).serve_forever()
