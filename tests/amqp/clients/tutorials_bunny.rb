# RabbitMQ's six tutorials, a confirm and an error, with bunny.
require "bunny"
require "json"

PORT, PREFIX = ARGV
CONNECTION = Bunny.new(host: "127.0.0.1", port: PORT.to_i).tap(&:start)
CHANNEL = CONNECTION.create_channel.tap(&:confirm_select)

def receive(queue, count)
  messages = Queue.new
  queue.subscribe(manual_ack: true) do |delivery, properties, body|
    CHANNEL.ack(delivery.delivery_tag)
    messages << [properties, body.force_encoding("UTF-8")]
  end
  Array.new(count) { messages.pop }
end

def bodies(queue, count) = receive(queue, count).map(&:last)

def route(type, binding_key, keys, count)
  exchange = CHANNEL.exchange("#{PREFIX}.#{type}", type: type)
  queue = CHANNEL.queue("", exclusive: true).bind(exchange, routing_key: binding_key)
  keys.each { |key| exchange.publish(key, routing_key: key) }
  bodies(queue, count)
end

def hello
  queue = CHANNEL.queue("#{PREFIX}.hello")
  queue.publish("Hello 饅頭")
  bodies(queue, 1)
end

def work
  queue = CHANNEL.queue("#{PREFIX}.tasks", durable: true)
  %w[a b c].each { |task| queue.publish(task, persistent: true) }
  raise "a task was nacked" unless CHANNEL.wait_for_confirms

  CHANNEL.prefetch(1)
  bodies(queue, 3)
end

def rpc
  requests = CHANNEL.queue("#{PREFIX}.rpc")
  replies = CHANNEL.queue("", exclusive: true)
  requests.publish("21", reply_to: replies.name, correlation_id: "c1")
  request, body = receive(requests, 1).first
  answer = (2 * body.to_i).to_s
  CHANNEL.default_exchange.publish(answer, routing_key: request.reply_to, correlation_id: request.correlation_id)
  reply, body = receive(replies, 1).first
  [reply.correlation_id, body]
end

def missing
  CONNECTION.create_channel.queue("#{PREFIX}.missing", passive: true)
rescue Bunny::NotFound => e
  e.channel_close.reply_code
end

results = {
  missing: missing,
  hello: hello,
  work: work,
  fanout: route("fanout", "", %w[info error], 2),
  direct: route("direct", "error", %w[info error], 1),
  topic: route("topic", "*.critical", %w[kern.info kern.critical], 1),
  rpc: rpc,
}
CONNECTION.close
puts results.to_json
