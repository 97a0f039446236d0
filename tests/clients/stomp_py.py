"""Uses stomp.py as its own documentation does, and prints what it received as JSON."""

import json
import queue
import sys

import stomp

host, port, name, connection_class = sys.argv[1:]
work, news = f"/queue/{name}", f"/topic/{name}"
messages, receipts = queue.Queue(), queue.Queue()


class Listener(stomp.ConnectionListener):
    def on_message(self, frame):
        messages.put(frame)

    def on_receipt(self, frame):
        receipts.put(frame)

    def on_error(self, frame):
        print(frame, file=sys.stderr)


def connect():
    connection = getattr(stomp, connection_class)([(host, int(port))])
    connection.set_listener("", Listener())
    connection.connect("guest", "guest", wait=True)
    return connection


def confirmed(verb, *args, **headers):
    verb(*args, receipt="done", **headers)
    receipts.get()


def ack(connection, frame):
    if connection_class == "Connection10":
        confirmed(connection.ack, frame.headers["message-id"])
    elif connection_class == "Connection12":
        confirmed(connection.ack, frame.headers["ack"])
    else:
        confirmed(connection.ack, frame.headers["message-id"], frame.headers["subscription"])


def leave(connection):
    connection.disconnect(receipt="left")
    receipts.get()


connection = connect()
connection.send(work, "饅頭 🥟", headers={"note": "at 12:30"})
aborted = connection.begin()
connection.send(work, "aborted", transaction=aborted)
connection.abort(aborted)
committed = connection.begin()
connection.send(work, "committed", transaction=committed)
connection.commit(committed)
connection.subscribe(work, id="1", ack="client")
first, second = messages.get(), messages.get()
ack(connection, first)
leave(connection)

connection = connect()
connection.subscribe(work, id="1")
again = messages.get()
connection.subscribe(news, id="2")
connection.send(news, "news")
heard = messages.get()
leave(connection)

print(json.dumps({
    "first": first.body,
    "note": first.headers["note"],
    "second": second.body,
    "again": [again.body, again.headers["redelivered"]],
    "heard": heard.body,
}))
