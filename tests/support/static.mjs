import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join, normalize } from "node:path";

const TYPES = {
  ".css": "text/css",
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript",
  ".json": "application/json",
  ".mjs": "text/javascript",
  ".svg": "image/svg+xml",
  ".wasm": "application/wasm",
};

/**
 * Serves a folder, or folders by URL prefix (`{ "/": pages, "/dist/": dist }`), on a free loopback port.
 * Resolves with `{ url, port, close() }`. Options: `headers` for every response; a test context `t` that closes it.
 */
export async function serveStatic(folders, { headers, t } = {}) {
  const mounts = Object.entries(typeof folders === "string" ? { "/": folders } : folders);
  mounts.sort(([a], [b]) => b.length - a.length);
  const server = createServer(async (request, response) => {
    try {
      const path = normalize(decodeURIComponent(request.url.split("?")[0])).replace(/\/$/, "/index.html");
      const [prefix, folder] = mounts.find(([prefix]) => path.startsWith(prefix));
      const body = await readFile(join(folder, path.slice(prefix.length)));
      response.writeHead(200, { "content-type": TYPES[extname(path)] ?? "application/octet-stream", ...headers });
      response.end(body);
    } catch {
      response.writeHead(404).end();
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  const close = () => server.close().closeAllConnections();
  t?.after(close);
  return { url: `http://127.0.0.1:${port}`, port, close };
}
