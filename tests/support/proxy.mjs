import { once } from "node:events";
import { createConnection, createServer } from "node:net";
import { freePort } from "./broker.mjs";

/**
 * Relays a loopback port to `target`. `intercept(bytes, client, server)` sees what each client sends, and returns
 * true if it has dealt with those bytes itself.
 */
export async function startProxy(t, target) {
  const sockets = new Set();
  const proxy = {
    port: await freePort(),
    intercept: () => false,
    cutAll: () => sockets.forEach((socket) => socket.destroy()),
  };
  const listener = createServer({ noDelay: true }, (client) => {
    const server = createConnection({ port: target, host: "127.0.0.1", noDelay: true });
    client.on("data", (bytes) => proxy.intercept(bytes, client, server) || server.write(bytes));
    server.pipe(client);
    client.on("close", () => client.keepServer || server.end());
    for (const socket of [client, server]) {
      sockets.add(socket.on("close", () => sockets.delete(socket)).on("error", () => client.destroy()));
    }
  });
  await once(listener.listen(proxy.port, "127.0.0.1"), "listening");
  t.after(() => listener.close() && proxy.cutAll());
  return proxy;
}
