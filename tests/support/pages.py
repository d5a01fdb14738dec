"""Reads the dashboard's pages without a browser."""

import csv
import html
import io
import re


def text_of(response):
    """What the page's main part says, on one line."""
    main = re.search(r"<main.*</main>", response.text, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", main)).split())


def said(server, path, status=200, **query):
    response = server.http.get(path, params=query or None)
    assert response.status_code == status, response.text
    return text_of(response)


def submitted(server, path, **fields):
    """The address that the form leads to."""
    response = server.http.post(path, data=fields)
    assert response.status_code == 303, text_of(response)
    return response.headers["location"]


def csv_rows(server, path, **query):
    return list(csv.DictReader(io.StringIO(server.http.get(path, params=query).content.decode("utf-8-sig"))))
