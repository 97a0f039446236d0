"""RabbitMQ's six tutorials, a confirm and an error, with pika."""

import json
import sys

import pika

port, prefix = int(sys.argv[1]), sys.argv[2]
connection = pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port))
channel = connection.channel()
channel.confirm_delivery()


def receive(queue: str, count: int) -> list[str]:
    bodies = []
    for method, _, body in channel.consume(queue):
        channel.basic_ack(method.delivery_tag)
        bodies.append(body.decode())
        if len(bodies) == count:
            channel.cancel()
            return bodies


def route(kind: str, binding_key: str, keys: list[str], count: int) -> list[str]:
    exchange = f"{prefix}.{kind}"
    channel.exchange_declare(exchange, kind)
    queue = channel.queue_declare("", exclusive=True).method.queue
    channel.queue_bind(queue, exchange, binding_key)
    for key in keys:
        channel.basic_publish(exchange, key, key)
    return receive(queue, count)


def hello() -> list[str]:
    channel.queue_declare(f"{prefix}.hello")
    channel.basic_publish("", f"{prefix}.hello", "Hello 饅頭")
    return receive(f"{prefix}.hello", 1)


def work() -> list[str]:
    channel.queue_declare(f"{prefix}.tasks", durable=True)
    for task in ["a", "b", "c"]:
        channel.basic_publish("", f"{prefix}.tasks", task, pika.BasicProperties(delivery_mode=2))
    channel.basic_qos(prefetch_count=1)
    return receive(f"{prefix}.tasks", 3)


def rpc() -> list[str]:
    def serve(server, method, request, body: bytes) -> None:
        reply = pika.BasicProperties(correlation_id=request.correlation_id)
        server.basic_publish("", request.reply_to, str(2 * int(body)), reply)
        server.basic_ack(method.delivery_tag)

    answers = []
    channel.queue_declare(f"{prefix}.rpc")
    connection.channel().basic_consume(f"{prefix}.rpc", serve)
    reply_to = "amq.rabbitmq.reply-to"
    channel.basic_consume(reply_to, lambda *reply: answers.extend([reply[2].correlation_id, reply[3].decode()]), True)
    channel.basic_publish("", f"{prefix}.rpc", "21", pika.BasicProperties(reply_to=reply_to, correlation_id="c1"))
    while not answers:
        connection.process_data_events(time_limit=None)
    return answers


def missing() -> int:
    try:
        connection.channel().queue_declare(f"{prefix}.missing", passive=True)
    except pika.exceptions.ChannelClosedByBroker as error:
        return error.reply_code


results = {
    "hello": hello(),
    "work": work(),
    "fanout": route("fanout", "", ["info", "error"], 2),
    "direct": route("direct", "error", ["info", "error"], 1),
    "topic": route("topic", "*.critical", ["kern.info", "kern.critical"], 1),
    "rpc": rpc(),
    "missing": missing(),
}
connection.close()
print(json.dumps(results))
