// A watch's entries, in the server's order.
import type { Frame } from "./frames.js";
import { Received } from "./message.js";

/** Up to so many changes are spliced in. More cost less with one pass over the table. */
const FEW_CHANGES = 16;
/** Sorts after any order that a server gives. */
const UNSENT = "z";

class Entry extends Received {
  readonly order: string;

  constructor(frame: Frame) {
    super(frame);
    this.order = frame.header("mantou-order") ?? UNSENT;
  }
}

export class Table {
  readonly #entries = new Map<string, Entry>();
  /** What `messages` last gave, and how that is out of date. */
  #list: Entry[] = [];
  readonly #added = new Set<Entry>();
  readonly #removed = new Set<Entry>();

  /** The same array until something changes. */
  get messages(): readonly Received[] {
    const [added, removed] = [this.#added, this.#removed];
    if (added.size + removed.size === 0) return this.#list;
    const isFew = removed.size <= FEW_CHANGES;
    const list = isFew ? this.#list.slice() : this.#list.filter((entry) => !removed.has(entry));
    if (isFew) for (const entry of removed) list.splice(list.indexOf(entry), 1);
    let misplaced = 0;
    for (const entry of added) {
      let index = list.length;
      if (index > 0 && list[index - 1].order > entry.order && ++misplaced <= FEW_CHANGES) {
        index = list.findLastIndex((other) => other.order <= entry.order) + 1;
      }
      if (index === list.length) list.push(entry);
      else list.splice(index, 0, entry);
    }
    if (misplaced > FEW_CHANGES) list.sort((a, b) => Number(a.order > b.order) - Number(a.order < b.order));
    added.clear();
    removed.clear();
    return (this.#list = list);
  }

  ids(): Set<string> {
    return new Set(this.#entries.keys());
  }

  /** Says whether that is a change. */
  put(id: string, frame: Frame): boolean {
    const [entry, old] = [new Entry(frame), this.#entries.get(id)];
    if (old?.order === entry.order && old.id === entry.id) return false;
    this.remove(id);
    this.#entries.set(id, entry);
    this.#added.add(entry);
    return true;
  }

  /** Says whether that is a change. */
  remove(id: string): boolean {
    const old = this.#entries.get(id);
    if (old && !this.#added.delete(old)) this.#removed.add(old);
    return this.#entries.delete(id);
  }
}
