# Uses the stomp gem as its own documentation does, and prints what it received as JSON.
require "json"
require "stomp"

host, port, name, version = ARGV
work = "/queue/#{name}"
news = "/topic/#{name}"
messages = Queue.new
receipts = Queue.new

connect = lambda do
  next Stomp::Client.new("guest", "guest", host, port) if version == "default"

  Stomp::Client.new(hosts: [{ login: "guest", passcode: "guest", host: host, port: port.to_i }],
                    connect_headers: { "accept-version" => version, "host" => "/" })
end
text = ->(message) { message.body.dup.force_encoding("UTF-8") }

client = connect.call
client.publish(work, "饅頭 🥟", note: "at 12:30")
client.begin("aborted")
client.publish(work, "aborted", transaction: "aborted")
client.abort("aborted")
client.begin("committed")
client.publish(work, "committed", transaction: "committed")
client.commit("committed")
client.subscribe(work, ack: "client") { |message| messages << message }
first = messages.pop
second = messages.pop
client.ack(first) { |receipt| receipts << receipt }
receipts.pop
client.close

client = connect.call
client.subscribe(work) { |message| messages << message }
again = messages.pop
client.subscribe(news) { |message| messages << message }
client.publish(news, "news")
heard = messages.pop
client.unsubscribe(news)
client.close

puts JSON.generate(first: text[first], note: first.headers["note"], second: text[second],
                   again: [text[again], again.headers["redelivered"]], heard: text[heard])
