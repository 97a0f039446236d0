"""RabbitMQ's six tutorials, a confirm and an error, with aio-pika, whose channels have confirms by default."""

import asyncio
import json
import sys

import aio_pika
from aio_pika import Message
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage, AbstractQueue

port, prefix = int(sys.argv[1]), sys.argv[2]


async def receive(queue: AbstractQueue, count: int) -> list[str]:
    bodies = []
    async with queue.iterator() as messages:
        async for message in messages:
            await message.ack()
            bodies.append(message.body.decode())
            if len(bodies) == count:
                return bodies


async def route(channel: AbstractChannel, kind: str, binding_key: str, keys: list[str], count: int) -> list[str]:
    exchange = await channel.declare_exchange(f"{prefix}.{kind}", kind)
    queue = await channel.declare_queue(exclusive=True)
    await queue.bind(exchange, binding_key)
    for key in keys:
        await exchange.publish(Message(key.encode()), key)
    return await receive(queue, count)


async def hello(channel: AbstractChannel) -> list[str]:
    queue = await channel.declare_queue(f"{prefix}.hello")
    await channel.default_exchange.publish(Message("Hello 饅頭".encode()), queue.name)
    return await receive(queue, 1)


async def work(channel: AbstractChannel) -> list[str]:
    queue = await channel.declare_queue(f"{prefix}.tasks", durable=True)
    for task in [b"a", b"b", b"c"]:
        await channel.default_exchange.publish(Message(task, delivery_mode=2), queue.name)
    await channel.set_qos(prefetch_count=1)
    return await receive(queue, 3)


async def rpc(channel: AbstractChannel) -> list[str]:
    async def serve(request: AbstractIncomingMessage) -> None:
        reply = Message(str(2 * int(request.body)).encode(), correlation_id=request.correlation_id)
        await channel.default_exchange.publish(reply, request.reply_to)

    requests, replies = await channel.declare_queue(f"{prefix}.rpc"), await channel.declare_queue(exclusive=True)
    await requests.consume(serve, no_ack=True)
    await channel.default_exchange.publish(Message(b"21", reply_to=replies.name, correlation_id="c1"), requests.name)
    async with replies.iterator(no_ack=True) as messages:
        reply = await anext(messages)
    return [reply.correlation_id, reply.body.decode()]


async def missing(connection: AbstractConnection) -> int:
    try:
        await (await connection.channel()).get_queue(f"{prefix}.missing")
    except aio_pika.exceptions.ChannelNotFoundEntity:
        return 404


async def main() -> None:
    async with await aio_pika.connect(host="127.0.0.1", port=port) as connection:
        channel = await connection.channel()
        results = {
            "missing": await missing(connection),
            "hello": await hello(channel),
            "work": await work(channel),
            "fanout": await route(channel, "fanout", "", ["info", "error"], 2),
            "direct": await route(channel, "direct", "error", ["info", "error"], 1),
            "topic": await route(channel, "topic", "*.critical", ["kern.info", "kern.critical"], 1),
            "rpc": await rpc(channel),
        }
    print(json.dumps(results))


asyncio.run(main())
