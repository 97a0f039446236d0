import java.util.*;
import javax.jms.*;

/** Bodies, headers and properties. */
public class Messages extends Scenario {
    static final String TEXT = "馒头 🥟 \0 Ελλάδα";
    static final Map<String, Object> TYPED = Map.of(
            "flag", true, "tiny", (byte) -1, "small", (short) -300, "whole", 70_000, "large", Long.MIN_VALUE,
            "single", 0.1f, "precise", 0.1, "words", "馒头", "digits", "5");

    public void allKindsOfBodyArriveWhole() throws Exception {
        sendEveryKind(session());
    }

    public void allKindsOfBodyArriveWholeWhenCompressed() throws Exception {
        sendEveryKind(session("jms.useCompression=true"));
    }

    private void sendEveryKind(Session session) throws Exception {
        var bytes = session.createBytesMessage();
        bytes.writeBytes(new byte[] {0, -1, 10});
        var map = session.createMapMessage();
        for (var entry : TYPED.entrySet()) map.setObject(entry.getKey(), entry.getValue());
        map.setObject("nested", Map.of("list", List.of(1, "two")));
        var stream = session.createStreamMessage();
        stream.writeChar('馒');
        stream.writeString(TEXT);
        send(session, queue, TEXT, bytes, map, stream, session.createObjectMessage(TEXT), session.createMessage());

        var consumer = helper().createConsumer(queue);
        expect(consumer, TEXT);
        var body = new byte[3];
        equal(3, ((BytesMessage) receive(consumer)).readBytes(body));
        equal(new byte[] {0, -1, 10}, body);
        map = (MapMessage) receive(consumer);
        for (var entry : TYPED.entrySet()) equal(entry.getValue(), map.getObject(entry.getKey()));
        equal("{list=[1, two]}", map.getObject("nested").toString());
        stream = (StreamMessage) receive(consumer);
        equal(List.of('馒', TEXT), List.of(stream.readChar(), stream.readString()));
        equal(TEXT, ((ObjectMessage) receive(consumer)).getObject());
        equal("ActiveMQMessage", receive(consumer).getClass().getSimpleName());
    }

    public void emptyBodiesStayAsTheyWere() throws Exception {
        var session = session();
        send(queue, session.createTextMessage(), "", session.createBytesMessage(), session.createMapMessage(), session.createObjectMessage());
        var consumer = session.createConsumer(queue);
        expect(consumer, null, "");
        equal(0L, ((BytesMessage) receive(consumer)).getBodyLength());
        equal(false, ((MapMessage) receive(consumer)).getMapNames().hasMoreElements());
        equal(null, ((ObjectMessage) receive(consumer)).getObject());
    }

    public void aLargeTextArrivesWhole() throws Exception {
        var large = "馒头".repeat(500_000);
        send(queue, large);
        send(session("jms.useCompression=true"), queue, large, "after");
        check(textsOf(drain(queue)).equals(List.of(large, large, "after")), "the texts differ");
    }

    public void headersArriveAsSent() throws Exception {
        var sent = text("tea", "JMSXGroupID", "g", "JMSXGroupSeq", 7);
        sent.setJMSCorrelationID("order 🥟");
        sent.setJMSType("order");
        sent.setJMSReplyTo(topic);
        helper().createProducer(queue).send(sent, DeliveryMode.NON_PERSISTENT, 9, 3_600_000);
        var got = receive(session().createConsumer(queue));
        equal(headersOf(sent), headersOf(got));
        equal(List.of("g", 7, 1), List.of(got.getStringProperty("JMSXGroupID"), got.getIntProperty("JMSXGroupSeq"), got.getIntProperty("JMSXDeliveryCount")));
    }

    public void headersThatWereNotSetStayUnset() throws Exception {
        var sent = text("tea");
        var producer = helper().createProducer(queue);
        producer.setDisableMessageTimestamp(true);
        producer.send(sent);
        var got = receive(session().createConsumer(queue));
        equal(headersOf(sent), headersOf(got));
        equal(List.of(), Collections.list((Enumeration<?>) got.getPropertyNames()));
    }

    private static List<Object> headersOf(Message it) throws JMSException {
        return Arrays.asList(
                it.getJMSMessageID(), it.getJMSCorrelationID(), it.getJMSType(), it.getJMSReplyTo(), it.getJMSDestination(),
                it.getJMSDeliveryMode(), it.getJMSPriority(), it.getJMSExpiration(), it.getJMSTimestamp(), it.getJMSRedelivered());
    }

    public void propertiesKeepTheirTypes() throws Exception {
        var sent = text("tea", "nothing", null, "priority", "high", "type", 3, "destination", "Paris", "expires", "soon");
        for (var entry : TYPED.entrySet()) sent.setObjectProperty(entry.getKey(), entry.getValue());
        send(queue, sent);
        var got = receive(session().createConsumer(queue));
        var names = new HashSet<Object>(Collections.list((Enumeration<?>) sent.getPropertyNames()));
        equal(names, new HashSet<Object>(Collections.list((Enumeration<?>) got.getPropertyNames())));
        for (var name : names) equal(sent.getObjectProperty((String) name), got.getObjectProperty((String) name));
    }

    public void aReceivedMessageCanBeSentOn() throws Exception {
        send(queue, text("tea", "size", 2));
        var onward = helper().createQueue(name + ".onward");
        send(onward, receive(session().createConsumer(queue)));
        var got = drain(onward).get(0);
        equal(List.of("tea", 2, onward), List.of(textOf(got), got.getObjectProperty("size"), got.getJMSDestination()));
    }

    public void selectorsSeeTypesAndHeaders() throws Exception {
        var sent = text("it", "priority", "high", "JMSXGroupID", "g", "JMSXGroupSeq", 2);
        for (var entry : TYPED.entrySet()) sent.setObjectProperty(entry.getKey(), entry.getValue());
        sent.setJMSCorrelationID("c");
        sent.setJMSType("order");
        send(queue, sent);
        var holding = List.of(
                "flag", "flag = TRUE", "tiny = -1", "small < whole", "whole / 7 = 10000", "large < 0", "whole = 70000.0",
                "whole BETWEEN 1 AND 7E4", "precise = 0.1", "single > 0.09 AND single < 0.11", "words LIKE '馒_'",
                "digits = '5'", "words IN ('a', '馒头')", "absent IS NULL", "absent = 1 OR flag", "priority = 'high'",
                "JMSPriority = 4", "JMSType = 'order'", "JMSCorrelationID = 'c'", "JMSDeliveryMode = 'PERSISTENT'",
                "JMSTimestamp = " + sent.getJMSTimestamp(), "JMSExpiration = 0", "JMSXGroupID = 'g'", "JMSXGroupSeq = 2",
                "JMSMessageID = '" + sent.getJMSMessageID() + "'", "type IS NULL", "");
        var failing = List.of(
                "NOT flag", "digits = 5", "digits > 4", "whole = '70000'", "flag = 'true'", "absent = 1", "NOT (absent = 1)",
                "words NOT LIKE '馒%'", "whole LIKE '7%'", "whole IN ('70000')", "JMSPriority > 4", "JMSMessageID = 'ID:other'");
        var wrong = new ArrayList<String>();
        for (var selector : holding) if (browse(queue, selector).isEmpty()) wrong.add(selector);
        for (var selector : failing) if (!browse(queue, selector).isEmpty()) wrong.add(selector);
        equal(List.of(), wrong);
    }

    public void aBadSelectorIsRefused() throws Exception {
        fails(InvalidSelectorException.class, () -> helper().createConsumer(queue, "size >"));
    }
}
