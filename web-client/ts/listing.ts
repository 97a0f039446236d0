// Looking into the outbox and the dead letters, and acting on one of those.
import { browse } from "./browse.js";
import { MantouError } from "./errors.js";
import { escape } from "./frames.js";
import { Dead, Received, type Client } from "./message.js";
import { requireText } from "./publisher.js";
import { StreamSubscription } from "./subscription.js";
import { PendingTransaction } from "./transaction.js";

const OUTBOX = "/queue/mantou.outbox.upstream";
const DEAD_LETTERS = "/queue/DLQ";

/** A dead letter that is listed but not delivered within this time is in another consumer's hands. */
const TAKE_TIMEOUT_MS = 5000;

/** What dead-lettering adds, and what would delay or expire a retry by the first attempt's clock. */
const HEADERS_OF_DEATH = /^(original-|dead-letter-|x-first-death-|timestamp$|expires$)/;

export async function listOutbox(client: Client, limit: number): Promise<Received[]> {
  return (await browse(client.session, OUTBOX, limit)).map((frame) => new Received(frame));
}

export async function listDeadLetters(client: Client, limit: number): Promise<Dead[]> {
  return (await browse(client.session, DEAD_LETTERS, limit)).map((frame) => new Dead(frame));
}

/** Removes a dead letter and, with `retry`, publishes it again under its id in the same transaction. */
export async function settleDeadLetter(client: Client, id: string, retry: boolean): Promise<void> {
  requireText(id, "a dead letter's id");
  const quoted = `'${id.replaceAll("'", "''")}'`;
  const selector = `"publish-id" = ${quoted} OR "publish-id" IS NULL`;
  const candidates = await browse(client.session, DEAD_LETTERS, Infinity, selector);
  const index = candidates.findIndex((frame) => new Received(frame).id === id);
  if (index < 0) throw new MantouError("not-found", `there is no dead letter with the id ${quoted}`);
  const signal = AbortSignal.timeout(TAKE_TIMEOUT_MS);
  const stream = new StreamSubscription(client, DEAD_LETTERS, { selector, ack: "manual", prefetch: index + 1, signal });
  for await (const message of await stream.start()) {
    if (message.id !== id) continue;
    return await new PendingTransaction(client).run((transaction) => {
      transaction.ack(message);
      if (!retry) return;
      const headers = Object.fromEntries(
        Object.entries(message.headers).filter(([name]) => !HEADERS_OF_DEATH.test(name)),
      );
      transaction.publishAs(escape(id), message.headers["original-destination"], message.body, { headers });
    });
  }
  throw new MantouError("in-use", `another consumer has the dead letter ${quoted}`, { retryable: true });
}
