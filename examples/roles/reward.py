"""The service of configs/roles.toml. It tells how far an action is from 1, until dlaunch stops it."""

import argparse
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


class Reward(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(str(1 - float(self.path[1:])).encode())


class Server(ThreadingTCPServer):
    allow_reuse_address = True  # A restart has the same port.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    Server(("", parser.parse_args().port), Reward).serve_forever()


if __name__ == "__main__":
    main()
