// What scenarios use, in a page as globals and in Node as arguments.

export const range = (count, from = 0) => Array.from({ length: count }, (_, index) => String(from + index));

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Calls `probe` until it gives something truthy, and returns that. */
export async function eventually(probe) {
  for (const deadline = Date.now() + (globalThis.PATIENCE_MS ?? 30_000); Date.now() < deadline; await pause(5)) {
    const result = await probe();
    if (result) return result;
  }
  throw new Error(`timed out waiting for ${probe}`);
}

/** Subscribes. The result also has the `messages` and `texts` so far, and `take(n)`, which waits for n texts. */
export async function collect(broker, destination, options) {
  const [messages, texts] = [[], []];
  const keep = (message) => void (messages.push(message), texts.push(message.text()));
  const subscription = await broker.subscribe(destination, keep, options);
  const take = (count) => eventually(() => texts.length >= count && texts);
  return Object.assign(subscription, { messages, texts, take });
}

export const publishAll = (broker, destination, bodies, options) =>
  Promise.all(bodies.map((body) => broker.publish(destination, body, options)));

/** All that waits for a subscription: whatever comes before a marker that is published now. */
export async function drain(broker, destination, options) {
  const subscription = await collect(broker, destination, options);
  await broker.publish(destination, "end");
  await eventually(() => subscription.texts.at(-1) === "end");
  await subscription.close();
  return subscription.texts.slice(0, -1);
}

/** The code of the error that a promise rejects with. */
export const codeOf = (promise) =>
  promise.then(
    () => "no error",
    (error) => error.code,
  );

/** The `detail` of each event of a type from now on. */
export function record(broker, type) {
  const details = [];
  broker.addEventListener(type, (event) => {
    event.preventDefault();
    details.push(event.detail);
  });
  return details;
}

/** Bytes that do not compress. */
export const noise = (length) => crypto.getRandomValues(new Uint8Array(length));
