import java.util.List;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Orders buns: Producer URL BUN... */
public class Producer {
    public static void main(String[] args) throws JMSException {
        Connection connection = new ActiveMQConnectionFactory(args[0]).createConnection();
        try {
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            MessageProducer orders = session.createProducer(session.createQueue("orders"));
            for (String bun : List.of(args).subList(1, args.length)) {
                MapMessage order = session.createMapMessage();
                order.setString("bun", bun);
                order.setInt("count", 12);
                orders.send(order);
            }
        } finally {
            connection.close();
        }
    }
}
