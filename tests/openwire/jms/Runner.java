import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.*;
import java.util.concurrent.*;

/**
 * Runs the cases of some classes side by side: {@code Runner CLASS[,CLASS...] [NAME_SUBSTRING...]}.
 *
 * <p>The broker's OpenWire and STOMP ports come as a line on standard input: once at the start, and
 * again after each line "restart" on standard output. The exit status is 1 if a case failed.
 */
class Runner {
    private static final int CASE_LIMIT_MS = 90_000;
    private static final int CONCURRENT_CASES = Integer.getInteger("threads", 8);
    private static final BufferedReader DRIVER = new BufferedReader(new InputStreamReader(System.in));

    private static void readPorts() throws IOException {
        String[] ports = DRIVER.readLine().split(" ");
        Fixture.openWirePort = Integer.parseInt(ports[0]);
        Fixture.stompPort = Integer.parseInt(ports[1]);
    }

    /** Has the broker killed, and started again on the same data. Its ports change. */
    static void restartBroker() throws IOException {
        System.out.println("restart");
        readPorts();
    }

    /** Runs one case on a thread of its own, because some client calls block for as long as the broker is silent. */
    private static Optional<String> failureOf(Method method) throws InterruptedException {
        FutureTask<Void> task = new FutureTask<>(() -> {
            try (Fixture fixture = (Fixture) method.getDeclaringClass().getDeclaredConstructor().newInstance()) {
                method.invoke(fixture);
            }
            return null;
        });
        Thread thread = new Thread(task, method.getName());
        thread.start();
        try {
            task.get(CASE_LIMIT_MS, TimeUnit.MILLISECONDS);
            return Optional.empty();
        } catch (TimeoutException e) {
            return Optional.of("still blocked after " + CASE_LIMIT_MS + " ms" + lineIn(method, thread.getStackTrace()));
        } catch (ExecutionException e) {
            Throwable cause = e.getCause() instanceof InvocationTargetException call ? call.getCause() : e.getCause();
            String reason = cause instanceof AssertionError ? cause.getMessage() : cause.toString();
            return Optional.of(reason.replaceAll("\\p{Cntrl}", " ") + lineIn(method, cause.getStackTrace()));
        }
    }

    private static String lineIn(Method method, StackTraceElement[] stack) {
        return Arrays.stream(stack)
                .filter(frame -> frame.getClassName().equals(method.getDeclaringClass().getName()))
                .filter(frame -> frame.getMethodName().equals(method.getName()))
                .map(frame -> " (line " + frame.getLineNumber() + ")")
                .findFirst()
                .orElse("");
    }

    public static void main(String[] args) throws Exception {
        readPorts();
        List<String> filters = Arrays.stream(args).skip(1).map(String::toLowerCase).toList();

        ExecutorService pool = Executors.newFixedThreadPool(CONCURRENT_CASES);
        Map<String, Future<Optional<String>>> results = new TreeMap<>();
        List<Method> methods = new ArrayList<>();
        for (String name : args[0].split(",")) {
            methods.addAll(List.of(Class.forName(name).getDeclaredMethods()));
        }
        for (Method method : methods) {
            boolean chosen = filters.isEmpty() || filters.stream().anyMatch(method.getName().toLowerCase()::contains);
            if (chosen && method.isAnnotationPresent(Fixture.Case.class)) {
                String name = method.getDeclaringClass().getName() + "." + method.getName();
                results.put(name, pool.submit(() -> failureOf(method)));
            }
        }
        int failed = 0;
        for (Map.Entry<String, Future<Optional<String>>> result : results.entrySet()) {
            Optional<String> failure = result.getValue().get();
            if (failure.isPresent()) {
                System.out.println("FAIL " + result.getKey() + ": " + failure.get());
                failed++;
            }
        }
        System.out.println((results.size() - failed) + " passed, " + failed + " failed");
        System.exit(failed == 0 && !results.isEmpty() ? 0 : 1);
    }
}
