// Drains a queue with Tomcat's WebSocket client, as Spring's StandardWebSocketClient uses it: with its 8 kB buffer, and
// taking each WebSocket message for one frame. Prints each body, and then the close code.
import jakarta.websocket.ClientEndpointConfig;
import jakarta.websocket.CloseReason;
import jakarta.websocket.Endpoint;
import jakarta.websocket.EndpointConfig;
import jakarta.websocket.Session;
import java.net.URI;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.tomcat.websocket.WsWebSocketContainer;

public class TomcatDrain extends Endpoint {
    private static final String CLOSED = "closed with ";
    private final BlockingQueue<String> received = new LinkedBlockingQueue<>();

    @Override
    public void onOpen(Session session, EndpointConfig config) {
        session.addMessageHandler(String.class, received::add);
    }

    @Override
    public void onClose(Session session, CloseReason reason) {
        received.add(CLOSED + reason.getCloseCode().getCode());
    }

    public static void main(String[] arguments) throws Exception {
        var client = new TomcatDrain();
        var config = ClientEndpointConfig.Builder.create().preferredSubprotocols(List.of("v12.stomp")).build();
        var socket = new WsWebSocketContainer().connectToServer(client, config, URI.create(arguments[0])).getBasicRemote();
        socket.sendText("CONNECT\naccept-version:1.2\nhost:/\nlogin:guest\npasscode:guest\n\n\0");
        socket.sendText("SUBSCRIBE\nid:0\ndestination:" + arguments[1] + "\n\n\0");

        var left = Integer.parseInt(arguments[2]);
        var report = new StringBuilder();
        String frame;
        while (!(frame = client.received.take()).startsWith(CLOSED)) {
            if (!frame.startsWith("MESSAGE")) continue;
            report.append(frame, frame.indexOf("\n\n") + 2, frame.indexOf('\0')).append('\n');
            if (--left == 0) socket.sendText("DISCONNECT\n\n\0");
        }
        System.out.print(report + frame);
    }
}
