// A service worker that flushes at a Background Sync whose tag is the options, or when a page posts them.
import { Broker } from "/dist/mantou.js";

addEventListener("sync", (event) => event.waitUntil(Broker.flush(JSON.parse(event.tag))));

addEventListener("message", (event) => {
  const outcome = Broker.flush(event.data).then(() => "flushed", ({ code, message }) => `${code}: ${message}`);
  event.waitUntil(outcome.then((text) => event.source.postMessage(text)));
});
