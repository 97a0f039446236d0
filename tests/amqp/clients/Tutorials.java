import com.rabbitmq.client.*;
import com.rabbitmq.tools.json.JSONWriter;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.LinkedBlockingQueue;

/** RabbitMQ's six tutorials, a confirm and an error, with its own Java client. */
public record Tutorials(Channel channel, String prefix) {
    public static void main(String[] arguments) throws Exception {
        var factory = new ConnectionFactory();
        factory.setHost("127.0.0.1");
        factory.setPort(Integer.parseInt(arguments[0]));
        try (var connection = factory.newConnection()) {
            var tutorials = new Tutorials(connection.createChannel(), arguments[1]);
            tutorials.channel.confirmSelect();
            var results = Map.of(
                "missing", tutorials.missing(),
                "hello", tutorials.hello(),
                "work", tutorials.work(),
                "fanout", tutorials.route("fanout", "", List.of("info", "error"), 2),
                "direct", tutorials.route("direct", "error", List.of("info", "error"), 1),
                "topic", tutorials.route("topic", "*.critical", List.of("kern.info", "kern.critical"), 1),
                "rpc", tutorials.rpc());
            System.out.writeBytes(bytes(new JSONWriter().write(results)));
            System.out.flush();
        }
    }

    static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    static String text(Delivery delivery) {
        return new String(delivery.getBody(), StandardCharsets.UTF_8);
    }

    List<Delivery> receive(String queue, int count) throws Exception {
        var arrived = new LinkedBlockingQueue<Delivery>();
        channel.basicConsume(queue, false, (tag, delivery) -> {
            channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
            arrived.add(delivery);
        }, tag -> {});
        var deliveries = new ArrayList<Delivery>();
        while (deliveries.size() < count) deliveries.add(arrived.take());
        return deliveries;
    }

    List<String> bodies(String queue, int count) throws Exception {
        return receive(queue, count).stream().map(Tutorials::text).toList();
    }

    List<String> route(String type, String bindingKey, List<String> keys, int count) throws Exception {
        String exchange = prefix + "." + type, queue = channel.queueDeclare().getQueue();
        channel.exchangeDeclare(exchange, type);
        channel.queueBind(queue, exchange, bindingKey);
        for (var key : keys) channel.basicPublish(exchange, key, null, bytes(key));
        return bodies(queue, count);
    }

    List<String> hello() throws Exception {
        var queue = channel.queueDeclare(prefix + ".hello", false, false, false, null).getQueue();
        channel.basicPublish("", queue, null, bytes("Hello \u9945\u982d"));
        return bodies(queue, 1);
    }

    List<String> work() throws Exception {
        var queue = channel.queueDeclare(prefix + ".tasks", true, false, false, null).getQueue();
        for (var task : List.of("a", "b", "c")) {
            channel.basicPublish("", queue, MessageProperties.PERSISTENT_TEXT_PLAIN, bytes(task));
        }
        channel.waitForConfirmsOrDie();
        channel.basicQos(1);
        return bodies(queue, 3);
    }

    List<String> rpc() throws Exception {
        var requests = channel.queueDeclare(prefix + ".rpc", false, false, false, null).getQueue();
        var replies = channel.queueDeclare().getQueue();
        var asking = new AMQP.BasicProperties.Builder().replyTo(replies).correlationId("c1");
        channel.basicPublish("", requests, asking.build(), bytes("21"));
        var request = receive(requests, 1).get(0);
        var answering = new AMQP.BasicProperties.Builder().correlationId(request.getProperties().getCorrelationId());
        var answer = String.valueOf(2 * Integer.parseInt(text(request)));
        channel.basicPublish("", request.getProperties().getReplyTo(), answering.build(), bytes(answer));
        var reply = receive(replies, 1).get(0);
        return List.of(reply.getProperties().getCorrelationId(), text(reply));
    }

    int missing() {
        try {
            channel.getConnection().createChannel().queueDeclarePassive(prefix + ".missing");
            return 0;
        } catch (IOException error) {
            return ((AMQP.Channel.Close) ((ShutdownSignalException) error.getCause()).getReason()).getReplyCode();
        }
    }
}
