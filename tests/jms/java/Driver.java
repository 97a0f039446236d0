import java.io.*;
import java.lang.reflect.*;
import java.net.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.stream.*;

/**
 * Runs scenarios for the tests in Node, so that they share one JVM.
 *
 * <p>A line in is an id, Class.method, the broker's URL and the method's arguments. A line out is the id, "ok" or
 * "failed", and the result or the stack trace. Each word is URL-encoded.
 */
public class Driver {
    public static void main(String[] args) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            var words = Stream.of(line.split(" ", -1)).map(word -> URLDecoder.decode(word, StandardCharsets.UTF_8)).toList();
            new Thread(() -> answer(words.get(0), words.get(1), words.get(2), words.subList(3, words.size()))).start();
        }
        System.exit(0);
    }

    private static void answer(String id, String name, String url, List<String> arguments) {
        String outcome = "ok", result;
        try {
            result = name.contains(".") ? String.valueOf(call(name.split("\\."), url, arguments)) : scenariosOf(name);
        } catch (Throwable error) {
            var trace = new StringWriter();
            (error instanceof InvocationTargetException ? error.getCause() : error).printStackTrace(new PrintWriter(trace));
            outcome = "failed";
            result = trace.toString();
        }
        System.out.println(id + " " + outcome + " " + URLEncoder.encode(result, StandardCharsets.UTF_8).replace("+", "%20"));
    }

    private static Object call(String[] name, String url, List<String> arguments) throws Exception {
        try (var scenario = (Scenario) Class.forName(name[0]).getConstructor().newInstance()) {
            scenario.url = url;
            var types = Collections.nCopies(arguments.size(), String.class).toArray(Class<?>[]::new);
            return scenario.getClass().getMethod(name[1], types).invoke(scenario, arguments.toArray());
        }
    }

    /** The public methods of a class, which are its scenarios. */
    private static String scenariosOf(String name) throws ClassNotFoundException {
        var methods = Stream.of(Class.forName(name).getDeclaredMethods());
        return methods.filter(it -> Modifier.isPublic(it.getModifiers())).map(Method::getName).sorted().collect(Collectors.joining(" "));
    }
}
