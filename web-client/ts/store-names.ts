// Which store a login's messages are in. A store's name also names its worker, locks and channels.
//
// The database with the broker's bare name is for pages with no login. Release 0.1.0 used it for all, so it may instead
// be a login's: that of whoever used it last. Only its broker can tell, so a tab that has no database yet asks there.
import type { Settings } from "./protocol.js";

export const ownStoreName = (name: string, login: string | undefined) =>
  `${name} (Mantou's store for ${login === undefined ? "no login" : JSON.stringify(login)})`;

/** An empty database of this name exists while part of a store's outbox is still in the one with the bare name. */
export const handoverMarkerName = (ownStore: string) => `${ownStore} (incomplete)`;

/** The stores to open in turn, until one does not belong to another login. */
export async function storeNames({ name, inMemory, upstream }: Settings): Promise<string[]> {
  const login = upstream?.login;
  const own = ownStoreName(name, login);
  if (inMemory) return [login === undefined ? name : own];
  const existing = new Set((await indexedDB.databases()).map((database) => database.name));
  const triesBareName = existing.has(name)
    ? !existing.has(own) || existing.has(handoverMarkerName(own))
    : !existing.has(own) && login === undefined;
  return triesBareName ? [name, own] : [own];
}
