// Lets the shop load with no network. Messages never pass through here: the broker keeps them itself.

const CACHE = "bun-shop";
const PAGE = ["./", "icon.svg", "shop.css", "shop.js", "till.js", "kitchen.js", "link.js", "orders.js", "view.js"];
const BROKER = ["mantou/mantou.js", "mantou/mantou-worker.js", "mantou/mantou.wasm"];
const PATIENCE_MS = 1500;

/**
 * What is used of a service worker's scope, whose full types cannot be mixed with a page's.
 * @typedef {{ request: Request, waitUntil(work: Promise<void>): void, respondWith(response: Promise<Response>): void }} Occasion
 * @typedef {object} Scope
 * @property {(type: string, listener: (event: Occasion) => void) => void} addEventListener
 * @property {() => Promise<void>} skipWaiting
 * @property {{ claim(): Promise<void> }} clients
 */
const worker = /** @type {Scope} */ (/** @type {unknown} */ (self));

worker.addEventListener("install", (event) => {
  event.waitUntil(caches.open(CACHE).then((cache) => cache.addAll([...PAGE, ...BROKER])));
  worker.skipWaiting();
});

worker.addEventListener("activate", (event) => event.waitUntil(worker.clients.claim()));

worker.addEventListener("fetch", (event) => {
  if (event.request.method === "GET") event.respondWith(freshOrCached(event.request));
});

/**
 * The network comes first, so that a new build shows at once; the cache stands in when it fails or hangs.
 * @param {Request} request
 */
async function freshOrCached(request) {
  const cache = await caches.open(CACHE);
  const key = request.mode === "navigate" ? request.url.replace(/index\.html(?=$|[?#])/, "") : request.url;
  const cached = await cache.match(key, { ignoreSearch: true, ignoreVary: true });
  if (!cached) return fetch(request);
  try {
    const fresh = await fetch(key, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!fresh.ok) return cached;
    await cache.put(cached.url, fresh.clone());
    return fresh;
  } catch {
    return cached;
  }
}
