<?php
// RabbitMQ's six tutorials, a confirm and an error, with php-amqplib, which logs in with AMQPLAIN.
require 'PhpAmqpLib/autoload.php';

use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Exception\AMQPProtocolChannelException;
use PhpAmqpLib\Message\AMQPMessage;

[, $port, $prefix] = $argv;
$connection = new AMQPStreamConnection('127.0.0.1', $port, 'guest', 'guest');
$channel = $connection->channel();
$channel->confirm_select();

/** @return AMQPMessage[] */
function receive(string $queue, int $count): array
{
    global $channel;
    $messages = [];
    $channel->basic_consume($queue, callback: function (AMQPMessage $message) use (&$messages) {
        $message->ack();
        $messages[] = $message;
    });
    while (count($messages) < $count) {
        $channel->wait();
    }
    return $messages;
}

function bodies(string $queue, int $count): array
{
    return array_column(receive($queue, $count), 'body');
}

function route(string $type, string $bindingKey, array $keys, int $count): array
{
    global $channel, $prefix;
    $channel->exchange_declare("$prefix.$type", $type);
    [$queue] = $channel->queue_declare(exclusive: true);
    $channel->queue_bind($queue, "$prefix.$type", $bindingKey);
    foreach ($keys as $key) {
        $channel->basic_publish(new AMQPMessage($key), "$prefix.$type", $key);
    }
    return bodies($queue, $count);
}

function hello(): array
{
    global $channel, $prefix;
    [$queue] = $channel->queue_declare("$prefix.hello");
    $channel->basic_publish(new AMQPMessage('Hello 饅頭'), '', $queue);
    return bodies($queue, 1);
}

function work(): array
{
    global $channel, $prefix;
    [$queue] = $channel->queue_declare("$prefix.tasks", durable: true, auto_delete: false);
    foreach (['a', 'b', 'c'] as $task) {
        $channel->basic_publish(new AMQPMessage($task, ['delivery_mode' => 2]), '', $queue);
    }
    $channel->wait_for_pending_acks();
    $channel->basic_qos(0, 1, false);
    return bodies($queue, 3);
}

function rpc(): array
{
    global $channel, $prefix;
    [$requests] = $channel->queue_declare("$prefix.rpc");
    [$replies] = $channel->queue_declare(exclusive: true);
    $channel->basic_publish(new AMQPMessage('21', ['reply_to' => $replies, 'correlation_id' => 'c1']), '', $requests);
    [$request] = receive($requests, 1);
    $answer = new AMQPMessage((string) (2 * $request->body), ['correlation_id' => $request->get('correlation_id')]);
    $channel->basic_publish($answer, '', $request->get('reply_to'));
    [$reply] = receive($replies, 1);
    return [$reply->get('correlation_id'), $reply->body];
}

function missing(): ?int
{
    global $connection, $prefix;
    try {
        $connection->channel()->queue_declare("$prefix.missing", passive: true);
        return null;
    } catch (AMQPProtocolChannelException $error) {
        return $error->getCode();
    }
}

$results = [
    'missing' => missing(),
    'hello' => hello(),
    'work' => work(),
    'fanout' => route('fanout', '', ['info', 'error'], 2),
    'direct' => route('direct', 'error', ['info', 'error'], 1),
    'topic' => route('topic', '*.critical', ['kern.info', 'kern.critical'], 1),
    'rpc' => rpc(),
];
$connection->close();
echo json_encode($results);
