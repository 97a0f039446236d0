import java.util.*;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.DestinationDoesNotExistException;
import org.apache.activemq.command.ActiveMQDestination;

/** Temporary queues and topics, and request and reply. */
public class Temporaries extends Scenario {
    /** Answers each request through `replies`, with its text in capitals. */
    static void respond(MessageConsumer requests, Session replies) throws JMSException {
        requests.setMessageListener(request -> {
            try {
                var reply = replies.createTextMessage(textOf(request).toUpperCase());
                reply.setJMSCorrelationID(request.getJMSCorrelationID());
                send(replies, request.getJMSReplyTo(), reply);
            } catch (JMSException error) {
                throw new RuntimeException(error);
            }
        });
    }

    /** Waits until the advisories have told a connection that a destination exists, or that it does not. */
    static void untilKnown(Connection connection, Destination destination, boolean exists) throws Exception {
        until("the advisory", () -> ((ActiveMQConnection) connection).isDeleted((ActiveMQDestination) destination) != exists);
    }

    public void aQueueRequestorGetsItsReply() throws Exception {
        var responder = session();
        respond(responder.createConsumer(queue), responder);
        var requestor = new QueueRequestor((QueueSession) session(), queue);
        equal("TEA", textOf(requestor.request(text("tea"))));
        equal("BUN", textOf(requestor.request(text("bun"))));
        requestor.close();
    }

    public void aTopicRequestorGetsItsReply() throws Exception {
        var responder = session();
        respond(responder.createConsumer(topic), responder);
        var requestor = new TopicRequestor((TopicSession) session(), topic);
        equal("TEA", textOf(requestor.request(text("tea"))));
        requestor.close();
    }

    public void aLaterConnectionCanReply() throws Exception {
        var session = session();
        var replies = session.createTemporaryQueue();
        var request = text("tea");
        request.setJMSReplyTo(replies);
        send(session, queue, request);
        var replyTo = drain(queue).get(0).getJMSReplyTo();
        equal(replies, replyTo);
        var later = connect();
        untilKnown(later, replyTo, true);
        send(session(later), replyTo, "waits for its consumer");
        equal(replies, expect(session.createConsumer(replies), "waits for its consumer").getJMSDestination());
    }

    public void aTemporaryTopicReachesEachOfItsConsumers() throws Exception {
        var session = session();
        var temporary = session.createTemporaryTopic();
        send(session, temporary, "before");
        var consumers = List.of(session.createConsumer(temporary), session.createConsumer(temporary, "size = 1"));
        send(session, temporary, "plain", text("sized", "size", 1));
        expect(consumers.get(0), "plain", "sized");
        equal(temporary, expect(consumers.get(1), "sized").getJMSDestination());
    }

    public void aTemporaryQueueCanBeBrowsedAndOutlivesItsSession() throws Exception {
        var connection = connect();
        var first = session(connection);
        var temporary = first.createTemporaryQueue();
        send(first, temporary, "a", "b");
        expect(first.createConsumer(temporary), "a");
        first.close();
        equal(List.of("b"), textsOf(Collections.list((Enumeration<?>) session(connection).createBrowser(temporary).getEnumeration())));
    }

    public void onlyItsConnectionConsumesFromIt() throws Exception {
        var session = session();
        for (var temporary : List.of(session.createTemporaryQueue(), session.createTemporaryTopic())) {
            fails(InvalidDestinationException.class, () -> helper().createConsumer(temporary));
        }
    }

    public void oneThatIsDeletedTakesNoMessages() throws Exception {
        Session owner = session();
        var other = connect();
        var temporary = owner.createTemporaryQueue();
        var consumer = owner.createConsumer(temporary);
        untilKnown(other, temporary, true);
        var producer = session(other).createProducer(temporary);
        fails(JMSException.class, temporary::delete);
        consumer.close();
        temporary.delete();
        untilKnown(other, temporary, false);
        fails(InvalidDestinationException.class, () -> producer.send(text("late")));
        fails(DestinationDoesNotExistException.class, () -> session(other).createProducer(temporary));
    }

    public void itGoesWithItsConnection() throws Exception {
        Connection owner = connect(), other = connect();
        var temporary = session(owner).createTemporaryTopic();
        untilKnown(other, temporary, true);
        ((ActiveMQConnection) owner).getTransport().narrow(java.net.Socket.class).close();
        untilKnown(other, temporary, false);
    }

    public void withoutAdvisoriesTheBrokerSaysThatItHasGone() throws Exception {
        var temporary = helper().createTemporaryQueue();
        var producer = session("jms.watchTopicAdvisories=false").createProducer(null);
        producer.send(temporary, text("in time"));
        temporary.delete();
        fails(DestinationDoesNotExistException.class, () -> producer.send(temporary, text("late")));
    }
}
