// Looks into a queue without taking from it.
import { headerLines, type Frame } from "./frames.js";
import { defer, ignore } from "./platform.js";
import type { Session } from "./session.js";

/** The first `limit` unsettled messages of a queue, which stay where they are. */
export async function browse(
  session: Session,
  destination: string,
  limit: number,
  selector?: string,
): Promise<Frame[]> {
  const id = session.newId();
  const frames = [{ command: "SUBSCRIBE", headers: headerLines({ id, destination, selector, browser: true }) }];
  const done = defer();
  const subscribe = { frames, endsWithConnection: true, resolve: ignore, reject: done.reject };
  let found: Frame[] = [];
  session.receivers.set(id, {
    onMessage: (frame) => {
      if (frame.header("browser") === "end" || found.length >= limit) done.resolve();
      else found.push(frame);
    },
    onReset: () => {
      found = [];
      return session.pending().includes(subscribe) ? undefined : { ...subscribe };
    },
    onEnded: done.reject,
  });
  session.submit(subscribe);
  try {
    await done.promise;
    return found;
  } finally {
    session.receivers.delete(id);
    session.send({ command: "UNSUBSCRIBE", headers: `id:${id}\n` }).catch(ignore);
  }
}
