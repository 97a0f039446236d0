import java.util.*;
import java.util.concurrent.*;
import java.util.stream.*;
import javax.jms.*;
import javax.jms.Queue;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/** What every scenario has: destinations of its own, connections that are closed after it, and assertions. */
public abstract class Scenario implements AutoCloseable {
    /** How long to wait for something that must happen. Only a failing scenario waits this long. */
    static final long PATIENCE_MS = Long.parseLong(System.getenv().getOrDefault("MANTOU_TEST_PATIENCE_MS", "30000"));
    /** URL options that take the pauses out of the client's redelivery. */
    static final String NO_PAUSES = "jms.redeliveryPolicy.initialRedeliveryDelay=0&jms.redeliveryPolicy.redeliveryDelay=0";
    static final String PULLS = "jms.prefetchPolicy.all=0";

    String url;
    final String name = "n" + UUID.randomUUID().toString().substring(0, 8);
    final Queue queue = new ActiveMQQueue(name);
    final Topic topic = new ActiveMQTopic(name);
    private final List<Connection> connections = new CopyOnWriteArrayList<>();
    private Session helper;

    interface Action {
        void run() throws Exception;
    }

    ActiveMQConnectionFactory factory(String... options) {
        var query = String.join("&", options);
        return new ActiveMQConnectionFactory(query.isEmpty() ? url : url + (url.contains("?") ? "&" : "?") + query);
    }

    <T extends Connection> T closeLater(T connection) {
        connections.add(connection);
        return connection;
    }

    /** A connection that has been started. */
    Connection connect(String... options) throws JMSException {
        var connection = closeLater(factory(options).createConnection());
        connection.start();
        return connection;
    }

    Connection connectAs(String clientId) throws JMSException {
        return connect("jms.clientID=" + clientId);
    }

    static Session session(Connection connection, int mode) throws JMSException {
        return connection.createSession(mode == Session.SESSION_TRANSACTED, mode);
    }

    static Session session(Connection connection) throws JMSException {
        return session(connection, Session.AUTO_ACKNOWLEDGE);
    }

    /** A session on a connection of its own. */
    Session session(int mode, String... options) throws JMSException {
        return session(connect(options), mode);
    }

    Session session(String... options) throws JMSException {
        return session(Session.AUTO_ACKNOWLEDGE, options);
    }

    /** The session of `send`, `browse` and `drain`, apart from those under test. */
    Session helper() throws JMSException {
        return helper == null ? helper = session() : helper;
    }

    /** A text message with properties, given as names and values in turn. */
    TextMessage text(String body, Object... properties) throws JMSException {
        var message = helper().createTextMessage(body);
        for (int i = 0; i < properties.length; i += 2) message.setObjectProperty((String) properties[i], properties[i + 1]);
        return message;
    }

    /** Sends texts and messages. */
    static void send(Session session, Destination destination, Object... messages) throws JMSException {
        var producer = session.createProducer(destination);
        for (var message : messages) producer.send(message instanceof Message it ? it : session.createTextMessage((String) message));
        producer.close();
    }

    void send(Destination destination, Object... messages) throws JMSException {
        send(helper(), destination, messages);
    }

    static Message receive(MessageConsumer consumer) throws JMSException {
        return Objects.requireNonNull(consumer.receive(PATIENCE_MS), "no message came");
    }

    static <T> T take(BlockingQueue<T> results) throws InterruptedException {
        return Objects.requireNonNull(results.poll(PATIENCE_MS, TimeUnit.MILLISECONDS), "nothing came");
    }

    static String textOf(Message message) throws JMSException {
        return ((TextMessage) message).getText();
    }

    /** Receives these texts, and gives the last message. */
    static Message expect(MessageConsumer consumer, Object... texts) throws JMSException {
        Message message = null;
        for (var text : texts) equal(text, textOf(message = receive(consumer)));
        return message;
    }

    /** Takes a queue's messages. A marker, sent last, shows that there are no more. */
    List<Message> drain(Destination from) throws JMSException {
        send(from, text("", "marker", true));
        var consumer = helper().createConsumer(from);
        var messages = new ArrayList<Message>();
        for (Message message; !(message = receive(consumer)).propertyExists("marker"); ) messages.add(message);
        consumer.close();
        roundTrip(helper());
        return messages;
    }

    void expectLeft(Destination in, Object... texts) throws JMSException {
        equal(List.of(texts), textsOf(drain(in)));
    }

    static List<String> textsOf(List<?> messages) throws JMSException {
        var texts = new ArrayList<String>();
        for (var message : messages) texts.add(textOf((Message) message));
        return texts;
    }

    List<String> browse(Queue in, String selector) throws JMSException {
        var browser = helper().createBrowser(in, selector);
        var texts = textsOf(Collections.list((Enumeration<?>) browser.getEnumeration()));
        browser.close();
        return texts;
    }

    /** Returns once the broker has seen what this session's connection sent without waiting, such as acks. */
    static void roundTrip(Session session) throws JMSException {
        session.createProducer(null).close();
    }

    static Object[] numbers(int from, int to) {
        return IntStream.range(from, to).mapToObj(Integer::toString).toArray();
    }

    static void equal(Object expected, Object actual) {
        if (!Objects.deepEquals(expected, actual)) throw new AssertionError("expected <" + expected + "> but got <" + actual + ">");
    }

    static void check(boolean holds, Object what) {
        if (!holds) throw new AssertionError(what);
    }

    /** Gives what `action` throws, which must be of exactly this class. */
    static <T extends Throwable> T fails(Class<T> expected, Action action) {
        try {
            action.run();
        } catch (Throwable error) {
            if (error.getClass() != expected) throw new AssertionError("expected " + expected.getName(), error);
            return expected.cast(error);
        }
        throw new AssertionError("expected " + expected.getName() + ", and nothing was thrown");
    }

    static void until(String what, Callable<Boolean> condition) throws Exception {
        for (long end = System.currentTimeMillis() + PATIENCE_MS; !condition.call(); Thread.sleep(10)) {
            check(System.currentTimeMillis() < end, "timed out waiting for " + what);
        }
    }

    @Override
    public void close() {
        for (var connection : connections) {
            try {
                connection.close();
            } catch (JMSException alreadyCut) {
                // Some scenarios cut theirs.
            }
        }
    }
}
