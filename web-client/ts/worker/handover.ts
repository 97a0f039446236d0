// Moves the outboxes that release 0.1.0 set aside for other logins into the stores of those logins.
//
// Each message is copied and only then deleted. It keeps the identity under which it may already have gone upstream, so
// neither a crash here nor an earlier lost receipt doubles it.
import { Store, type SetAsideOutbox } from "#core";
import { browse } from "../browse.js";
import { MantouError } from "../errors.js";
import { headerLines, type Frame, type OutgoingFrame } from "../frames.js";
import { localTransport } from "../local.js";
import { ignore } from "../platform.js";
import { brokerKey, type Settings } from "../protocol.js";
import { Session } from "../session.js";
import { handoverMarkerName, ownStoreName } from "../store-names.js";
import { Runner, type Audience } from "./runner.js";

const NOBODY: Audience = { tell: ignore, askForPasscode: ignore };

/** Runs `work` on a broker that has no tabs and no link, and resolves once its store is closed again. */
async function withRunner(settings: Settings, work: (runner: Runner) => Promise<unknown>): Promise<void> {
  const runner = await Runner.start(settings, false, NOBODY);
  try {
    await work(runner);
  } finally {
    runner.shutDown();
    await runner.ended;
    await runner.closeStore(false);
  }
}

/** Connects as a tab does. */
function openSession({ core, wires }: Runner): Session {
  const transport = localTransport((peer) => {
    const connection = core.connect();
    wires.add(connection, {
      provenAlive: true,
      write(pieces) {
        queueMicrotask(() => pieces.forEach((piece) => peer.receive(piece)));
        return true;
      },
      close: () => session.end(new MantouError("store-failed", "the broker stopped while an outbox was moved")),
    });
    const input = (bytes?: Uint8Array) => {
      if (bytes) wires.input(connection, bytes);
      else wires.end(connection);
      queueMicrotask(() => core.turn());
    };
    return { send: input, close: input };
  });
  const session: Session = new Session(transport, ignore);
  session.connect();
  return session;
}

/** The SEND that puts a message of the store `storeId` in another outbox. */
function toSend(message: Frame, storeId: string): OutgoingFrame {
  const headers = message.headers();
  const sequence = BigInt(`0x${headers["message-id"].split("-")[0]}`);
  const timeLeftMs = Number(headers.timestamp) + Number(headers.expiration) - Date.now();
  const own = {
    "producer-id": storeId,
    "producer-seq": sequence,
    "mantou-producer": `${storeId},${sequence}`,
    expiration: Number.isNaN(timeLeftMs) ? headers.expiration : Math.max(1, timeLeftMs),
    "content-length": undefined,
  };
  return { command: "SEND", headers: headerLines({ ...headers, ...own }), body: message.copyBody() };
}

/** A message that today's rules refuse becomes a dead letter, so that it is neither lost nor in the others' way. */
async function copy(message: Frame, storeId: string, target: Session): Promise<void> {
  const send = toSend(message, storeId);
  await target.send(send).catch((error: MantouError) => {
    if (error.retryable) throw error;
    const death = {
      destination: "/queue/DLQ",
      "original-destination": message.header("destination"),
      "dead-letter-reason": error.message,
    };
    const kept = { ...message.headers(), ...death, "reply-to": undefined, "content-length": undefined };
    return target.send({ ...send, headers: headerLines(kept) });
  });
}

async function move({ queue, login }: SetAsideOutbox, source: Runner, store: string): Promise<void> {
  const session = openSession(source);
  const messages = await browse(session, `/queue/${queue}`, Infinity).finally(() => session.suspend());
  const share = [...new Set(messages.map((message) => message.header("destination")!))];
  const upstream = { urls: [], login, virtualHost: "/", share };
  await withRunner({ name: store, inMemory: false, upstream, plugins: [] }, (runner) => {
    const target = openSession(runner);
    return Promise.all(messages.map((message) => copy(message, session.storeId, target)));
  });
  source.core.removeSetAsideOutbox(queue);
  source.core.turn();
}

/** Moves all that a running broker has set aside. An outbox whose store is open just now stays for the next start. */
export async function handOverOutboxes(source: Runner): Promise<void> {
  const { name } = source.settings;
  const setAside = source.core.setAsideOutboxes();
  const outboxes = setAside.map((outbox) => ({ outbox, store: ownStoreName(name, outbox.login) }));
  // All are marked first, so that whatever fails, each login looks here again.
  const markers = await Promise.all(outboxes.map(({ store }) => Store.open(handoverMarkerName(store), source)));
  try {
    for (const [index, { outbox, store }] of outboxes.entries()) {
      await navigator.locks.request(brokerKey(store), { ifAvailable: true }, async (lock) => {
        if (!lock) return;
        await move(outbox, source, store);
        await markers[index].close(true);
      });
    }
  } finally {
    await Promise.all(markers.map((marker) => marker.close(false)));
  }
}

/** Does so for a store whose broker is not running, and which belongs to `owner`. */
export function handOverFrom(settings: Settings, owner: string | undefined): Promise<void> {
  const upstream = { urls: [], virtualHost: "/", share: [], ...settings.upstream, login: owner };
  return withRunner({ ...settings, upstream }, handOverOutboxes);
}
