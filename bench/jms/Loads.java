import java.util.*;
import java.util.concurrent.*;
import java.util.function.IntPredicate;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;

/**
 * The loads of bench/jms.mjs, with the client's default settings: Loads URL BROKER_PID SECONDS.
 *
 * <p>Each runs for that long to warm up, and again to be measured. It then prints its title, its messages a second and
 * the broker's microseconds of CPU for a message.
 */
public class Loads {
    private static final String BODY = "x".repeat(128);
    private static final ActiveMQQueue QUEUE = new ActiveMQQueue("bench");
    private static final int BACKLOG = 50_000;
    /** Between rounds the messages are removed, so that neither broker reaches a limit. */
    private static final long ROUND_NANOS = 2_000_000_000;

    private static ConnectionFactory factory;
    private static ProcessHandle broker;
    private static long roundEnd;

    /** What has been measured of one load. */
    private static class Meter {
        long messages, nanos, cpuNanos;

        /** `work` gives how many messages it has moved. */
        void measure(Callable<Integer> work) throws Exception {
            long cpu = brokerCpuNanos(), start = System.nanoTime();
            roundEnd = start + ROUND_NANOS;
            messages += work.call();
            nanos += System.nanoTime() - start;
            cpuNanos += brokerCpuNanos() - cpu;
        }
    }

    private interface Round {
        void run(Meter meter) throws Exception;
    }

    public static void main(String[] args) throws Exception {
        factory = new ActiveMQConnectionFactory(args[0]);
        broker = ProcessHandle.of(Long.parseLong(args[1])).orElseThrow();
        var loads = new LinkedHashMap<String, Round>();
        loads.put("Persistent sends, 1 thread", meter -> send(meter, 1, DeliveryMode.PERSISTENT, 0));
        loads.put("Persistent sends, 16 threads", meter -> send(meter, 16, DeliveryMode.PERSISTENT, 0));
        loads.put("Transactions of 100", meter -> send(meter, 1, DeliveryMode.PERSISTENT, 100));
        loads.put("Non-persistent sends", meter -> send(meter, 1, DeliveryMode.NON_PERSISTENT, 0));
        loads.put("A durable subscriber catching up", Loads::catchUp);
        for (var load : loads.entrySet()) {
            repeat(load.getValue(), Double.parseDouble(args[2]));
            var meter = repeat(load.getValue(), Double.parseDouble(args[2]));
            System.out.println(load.getKey() + "\t" + 1e9 * meter.messages / meter.nanos + "\t" + 1e-3 * meter.cpuNanos / meter.messages);
        }
    }

    private static Meter repeat(Round round, double seconds) throws Exception {
        var meter = new Meter();
        for (long end = System.nanoTime() + (long) (1e9 * seconds); System.nanoTime() < end; ) round.run(meter);
        return meter;
    }

    private static long brokerCpuNanos() {
        return broker.info().totalCpuDuration().orElseThrow().toNanos();
    }

    /** Each thread has a connection of its own. A `batch` of 0 is no transactions. */
    private static void send(Meter meter, int threads, int mode, int batch) throws Exception {
        var connections = new ArrayList<Connection>();
        var senders = new ArrayList<Callable<Integer>>();
        while (connections.size() < threads) {
            var connection = factory.createConnection();
            connections.add(connection);
            var session = connection.createSession(batch > 0, Session.AUTO_ACKNOWLEDGE);
            senders.add(() -> send(session, QUEUE, mode, batch, sent -> System.nanoTime() < roundEnd));
        }
        var pool = Executors.newFixedThreadPool(threads);
        meter.measure(() -> {
            int sent = 0;
            for (var sender : pool.invokeAll(senders)) sent += sender.get();
            return sent;
        });
        pool.shutdown();
        ((ActiveMQConnection) connections.get(0)).destroyDestination(QUEUE);
        for (var connection : connections) connection.close();
    }

    private static int send(Session session, Destination to, int mode, int batch, IntPredicate goesOn) throws JMSException {
        var producer = session.createProducer(to);
        producer.setDeliveryMode(mode);
        int sent = 0;
        while (goesOn.test(sent)) {
            for (int i = 0; i < Math.max(batch, 1); i++, sent++) producer.send(session.createTextMessage(BODY));
            if (batch > 0) session.commit();
        }
        // The answer to this comes after the sends that were not waited for.
        session.createProducer(to);
        return sent;
    }

    private static void catchUp(Meter meter) throws Exception {
        var connection = factory.createConnection();
        connection.setClientID("bench");
        connection.start();
        var session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        var topic = session.createTopic("bench");
        session.createDurableSubscriber(topic, "bench").close();
        send(connection.createSession(true, Session.SESSION_TRANSACTED), topic, DeliveryMode.PERSISTENT, 1000, sent -> sent < BACKLOG);
        meter.measure(() -> {
            var subscriber = session.createDurableSubscriber(topic, "bench");
            int received = 0;
            for (; received < BACKLOG && System.nanoTime() < roundEnd; received++) {
                Objects.requireNonNull(subscriber.receive(30_000), "a message is missing");
            }
            subscriber.close();
            // The answer to this comes after the acks.
            session.createProducer(topic);
            return received;
        });
        session.unsubscribe("bench");
        connection.close();
    }
}
