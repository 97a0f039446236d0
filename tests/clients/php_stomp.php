<?php
// Uses PHP's stomp extension as its own documentation does, and prints what it received as JSON.

[, $host, $port, $name] = $argv;
$work = "/queue/$name";
$news = "/topic/$name";

function connect(): Stomp
{
    global $host, $port;
    $stomp = new Stomp("tcp://$host:$port", 'guest', 'guest');
    // The one setting that is not a default: two seconds are too few on a busy machine.
    $stomp->setReadTimeout(60);
    return $stomp;
}

$stomp = connect();
$stomp->send($work, '饅頭 🥟', ['note' => 'at 12:30']);
$stomp->begin('aborted');
$stomp->send($work, 'aborted', ['transaction' => 'aborted']);
$stomp->abort('aborted');
$stomp->begin('committed');
$stomp->send($work, 'committed', ['transaction' => 'committed']);
$stomp->commit('committed', ['receipt' => 'committed']);
$stomp->subscribe($work);
$first = $stomp->readFrame();
$stomp->ack($first, ['receipt' => 'acked']);
$second = $stomp->readFrame();
unset($stomp);

$stomp = connect();
$stomp->subscribe($work);
$again = $stomp->readFrame();
$stomp->ack($again);
$stomp->subscribe($news);
$stomp->send($news, 'news');
$heard = $stomp->readFrame();
$stomp->unsubscribe($news);

echo json_encode([
    'first' => $first->body,
    'note' => $first->headers['note'],
    'second' => $second->body,
    'again' => [$again->body, $again->headers['redelivered']],
    'heard' => $heard->body,
]);
