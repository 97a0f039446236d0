import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;
import org.springframework.jms.connection.*;
import org.springframework.jms.core.*;
import org.springframework.jms.listener.*;

/** Spring's JmsTemplate and DefaultMessageListenerContainer. */
public class Spring extends Scenario {
    private final List<DefaultMessageListenerContainer> containers = new ArrayList<>();

    private JmsTemplate template(ConnectionFactory factory) {
        var template = new JmsTemplate(factory);
        template.setReceiveTimeout(PATIENCE_MS);
        return template;
    }

    private DefaultMessageListenerContainer container(Destination destination, SessionAwareMessageListener<TextMessage> listener) {
        var container = new DefaultMessageListenerContainer();
        container.setConnectionFactory(factory(NO_PAUSES));
        container.setDestination(destination);
        container.setMessageListener(listener);
        container.setReceiveTimeout(50);
        container.setErrorHandler(expected -> {});
        containers.add(container);
        return container;
    }

    private static void start(DefaultMessageListenerContainer container) {
        container.afterPropertiesSet();
        container.start();
    }

    private void stopContainers() {
        containers.forEach(DefaultMessageListenerContainer::shutdown);
    }

    public void aTemplateConvertsSendsAndReceives() {
        var caching = new CachingConnectionFactory(factory());
        for (var template : List.of(template(factory()), template(caching))) {
            var bodies = List.of("馒头", Map.of("size", 2), new byte[] {1, 2});
            for (var body : bodies) template.convertAndSend(name, body);
            equal(3, template.browse(name, (session, browser) -> Collections.list((Enumeration<?>) browser.getEnumeration()).size()));
            for (var body : bodies) equal(body, template.receiveAndConvert(name));
        }
        caching.destroy();
    }

    public void aContainerRepliesToATemplate() throws Exception {
        start(container(queue, (request, session) -> send(session, request.getJMSReplyTo(), request.getText().toUpperCase())));
        equal("TEA", textOf(template(factory()).sendAndReceive(queue, session -> session.createTextMessage("tea"))));
        stopContainers();
    }

    public void concurrentConsumersHandleEachMessageOnce() throws Exception {
        var handled = new LinkedBlockingQueue<String>();
        var container = container(queue, (message, session) -> handled.add(message.getText()));
        container.setConcurrency("4-4");
        container.setSessionTransacted(true);
        start(container);
        send(queue, numbers(0, 60));
        until("all to be handled", () -> handled.size() >= 60);
        stopContainers();
        equal(numbers(0, 60), handled.stream().sorted(Comparator.comparing(Integer::valueOf)).toArray());
        expectLeft(queue);
    }

    /** With a transaction manager each try has a new connection, so only the broker can count them. */
    public void aMessageThatAlwaysFailsEndsAsADeadLetter() throws Exception {
        var counts = new CopyOnWriteArrayList<Integer>();
        var container = container(queue, (message, session) -> {
            counts.add(message.getIntProperty("JMSXDeliveryCount"));
            throw new IllegalArgumentException("no tea");
        });
        container.setTransactionManager(new JmsTransactionManager(container.getConnectionFactory()));
        send(queue, text("poison", "scenario", name));
        start(container);
        expect(Acks.deadLetters(this), "poison");
        stopContainers();
        equal(List.of(1, 2, 3, 4, 5, 6, 7), counts);
    }

    public void aDurableContainerCatchesUp() throws Exception {
        var first = connectAs(name);
        session(first).createDurableSubscriber(topic, "invoices");
        first.close();
        send(topic, "missed");
        var handled = new LinkedBlockingQueue<String>();
        var container = container(topic, (message, session) -> handled.add(message.getText()));
        container.setClientId(name);
        container.setDurableSubscriptionName("invoices");
        start(container);
        equal("missed", take(handled));
        stopContainers();
    }
}
