"""JSON documents and HTTP pages may gain fields. They keep each of release 0.1.0's, with its type."""

import http.client
import re
from contextlib import closing

import pytest

from compatibility.documents import DOCUMENTS, fields_of
from compatibility.recordings import RELEASE, recorded
from support.processes import PATIENCE

FIELDS = recorded("document-fields.json")


@pytest.mark.parametrize("name", FIELDS)
def test_a_document_keeps_its_fields(run, name):
    assert set(FIELDS[name]) - fields_of(DOCUMENTS[name](run)) == set()


@pytest.fixture
def ask(run):
    """Makes an HTTP request of a daemon that has had a job, and returns the status, the type and the page."""
    daemon = run.daemon("--metrics-listen", "127.0.0.1:0", "--state-dir", "state")
    (address,) = daemon.wait_for(r"^metrics on (.*)\n")
    run.run("--daemon", daemon.address, "true")

    def request(method, path):
        with closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.getheader("Content-Type"), response.read().decode()

    return request


def test_http_routes(ask):
    text = "text/plain; version=0.0.4; charset=utf-8"
    assert ask("GET", "/healthz") == ask("GET", "/healthz?verbose") == (200, text, "ok\n")
    assert ask("HEAD", "/healthz") == ask("HEAD", "/metrics") == (200, text, "")
    assert ask("POST", "/metrics")[0] == 405
    assert ask("GET", "/absent")[0] == 404


def series_of(page):
    """The types of the metrics, and their names and labels without any value."""
    lines = [line for line in page.splitlines() if not line.startswith("# HELP")]
    return {re.sub(r'="[^"]*"| [-\d]+$', "", line) for line in lines}


def test_metrics_keep_their_names_types_and_labels(ask):
    status, _, page = ask("GET", "/metrics")
    assert status == 200
    assert series_of((RELEASE / "metrics.txt").read_text()) - series_of(page) == set()
