"""Answers each line of JSON on standard input with one on standard output.

script_test.go has the other half.
"""

import base64
import json
import os
import queue
import sys
import threading
import traceback


def serve(driver):
    """Calls the driver's method that a request names, with its other fields."""
    requests = queue.SimpleQueue()
    threading.Thread(target=listen, args=(requests,), daemon=True).start()
    while True:
        request = requests.get()
        try:
            reply = getattr(driver, request.pop("op"))(**request) or {}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), flush=True)


def listen(requests):
    for line in sys.stdin:
        requests.put(json.loads(line))
    os._exit(0)  # the test has gone, perhaps while a request hangs


def unpack(record):
    """Returns the key, value and headers of a record from the test."""
    headers = [(h["Key"], decode(h["Value"])) for h in record["Headers"] or []]
    return decode(record["Key"]), decode(record["Value"]), headers


def pack(offset, millis, key, value, headers):
    """Returns a record for the test."""
    return {
        "Offset": offset,
        "Millis": millis,
        "Key": encode(key),
        "Value": encode(value),
        "Headers": [{"Key": k, "Value": encode(v)} for k, v in headers or []],
    }


def decode(text):
    return None if text is None else base64.b64decode(text)


def encode(data):
    return None if data is None else base64.b64encode(data).decode()
