"""Usage: answers.py HOST:PORT PATH. Succeeds if the server answers a GET with 200."""

import http.client
import sys

try:
    connection = http.client.HTTPConnection(sys.argv[1], timeout=2)
    connection.request("GET", sys.argv[2])
    sys.exit(connection.getresponse().status != 200)
except (OSError, http.client.HTTPException):
    sys.exit(1)
