// Which tabs a running broker can serve.
import { PROTOCOL_VERSION, type Failure, type Hello, type Settings } from "../protocol.js";

export const belongsToOtherLogin = (name: string): Failure => ({
  code: "conflict",
  message: `the store "${name}" belongs to another login`,
  otherLogin: true,
});

export const sameLogin = (a: Settings, b: Settings) => a.upstream?.login === b.upstream?.login;

/** Why a tab cannot share the broker that runs with these settings. Its other options can change while it is open. */
export function findConflict({ version, settings }: Hello, running: Settings): Failure | undefined {
  const openWith = (what: string): Failure => ({
    code: "conflict",
    message: `the broker "${running.name}" is already open with ${what}; close it in all tabs first`,
  });
  if (version !== PROTOCOL_VERSION) return openWith("another release of Mantou");
  if (settings.inMemory !== running.inMemory) return openWith("another store");
  if (!sameLogin(settings, running)) return belongsToOtherLogin(running.name);
  if (!settings.upstream !== !running.upstream) return openWith(running.upstream ? "an upstream" : "no upstream");
}
