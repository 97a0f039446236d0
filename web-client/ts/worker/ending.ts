// What must be settled before a broker forgets its messages, in a wipe or at the close of a memory store.
import { sleep } from "../platform.js";
import type { Failure } from "../protocol.js";
import type { Runner } from "./runner.js";

const POLL_MS = 10;

/** How long an outbox may stand still before `close` or `flush` gives up: while the link reports an error, and otherwise. */
const FAILING_PATIENCE_MS = 3000;
const SILENT_PATIENCE_MS = 30_000;

/** How long a logout waits for the upstream to remove its subscriptions. */
const REMOVAL_PATIENCE_MS = 10_000;

const wouldLose = (what: string, call: string): Failure => ({
  code: "outbox-not-empty",
  message: `${what}; ${call} with force: true to discard them`,
});

/** Why the store must not be wiped, unless by force. */
export function objectionToWipe({ core }: Runner): Failure | undefined {
  const [unsent, dead] = [core.unsentMessages(), core.deadLetters()];
  if (unsent > 0) return wouldLose(`the outbox has ${unsent} message(s) that the upstream lacks`, "wait, or wipe");
  if (dead > 0) return wouldLose(`there are ${dead} dead letter(s)`, "retry them, or wipe");
}

/** Waits for the upstream to take the outbox, as long as `isNeeded`. Resolves with why it has not. */
export async function waitForOutbox(runner: Runner, isNeeded: () => boolean): Promise<string | undefined> {
  const startedAt = performance.now();
  if (runner.status.outbox > 0) runner.dialNow();
  while (isNeeded() && runner.status.outbox > 0) {
    const { linkEnabled, linkError } = runner.status;
    const stillForMs = performance.now() - Math.max(startedAt, runner.progressedAt);
    if (!linkEnabled || stillForMs > (linkError ? FAILING_PATIENCE_MS : SILENT_PATIENCE_MS)) {
      return linkError ?? "it does not answer";
    }
    await sleep(POLL_MS);
  }
}

/** The same for an outbox in memory, whose refused messages would be lost too. */
export async function drainOutbox(runner: Runner, isNeeded: () => boolean): Promise<Failure | undefined> {
  const refusedBefore = runner.refusedMessages;
  const stall = await waitForOutbox(runner, isNeeded);
  if (stall) {
    const what = `the upstream lacks ${runner.status.outbox} message(s) that are only in memory: ${stall}`;
    return wouldLose(what, "wait, or close");
  }
  const refused = runner.refusedMessages - refusedBefore;
  if (isNeeded() && refused > 0) return wouldLose(`the upstream refused ${refused} message(s)`, "retry them, or close");
}

/** Removes every durable subscription upstream, if the link can be had. None may be in use. */
export async function removeDurables(runner: Runner): Promise<void> {
  const { core, settings } = runner;
  if (!settings.upstream) return;
  core.removeDurables("", []);
  core.turn();
  const isOffline = () => runner.status.link !== "online" && runner.status.linkError !== undefined;
  const deadline = performance.now() + REMOVAL_PATIENCE_MS;
  while (runner.running && core.upstreamDurables() > 0 && !isOffline() && performance.now() < deadline) {
    await sleep(POLL_MS);
  }
}
