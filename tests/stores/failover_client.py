"""Sends numbers with stomp.py, given every broker's port, and prints each one that gets its receipt."""

import itertools
import logging
import sys
import threading
import time

import stomp

logging.disable(logging.CRITICAL)
receipted = threading.Event()


class Listener(stomp.ConnectionListener):
    def on_receipt(self, frame):
        print(frame.headers["receipt-id"], flush=True)
        receipted.set()

    def on_disconnected(self):
        receipted.set()


addresses = [("127.0.0.1", int(port)) for port in sys.argv[1:]]
connection = stomp.Connection(addresses, reconnect_attempts_max=-1, reconnect_sleep_max=0.2)
connection.set_listener("", Listener())
for number in map(str, itertools.count()):
    try:
        if not connection.is_connected():
            connection.connect(wait=False)
        receipted.clear()
        connection.send("/queue/python", number, receipt=number)
        receipted.wait(5)
    except (stomp.exception.StompException, OSError):
        pass
    time.sleep(0.01)
