// Turns what a page publishes into the body of a frame.
import { MantouError } from "./errors.js";
import type { OutgoingFrame } from "./frames.js";
import { describe, encoder, toBytes } from "./platform.js";
import type { Body } from "./types.js";

/** The core's own limit. It is checked here too, so that a huge file is refused without being read. */
const MAX_BLOB_BYTES = 16 << 20;

export interface Content {
  body: NonNullable<OutgoingFrame["body"]>;
  /** Headers that describe it, unless the caller gives its own. */
  headers?: Record<string, string | undefined>;
}

/** Without this, a JMS consumer could not tell a string from bytes. */
const TEXT_HEADERS = { "content-type": "text/plain" };
const JSON_HEADERS = { "content-type": "application/json" };

/** Unlike `instanceof`, this also knows the objects of another frame. */
const kindOf = (value: unknown) => Object.prototype.toString.call(value).slice("[object ".length, -1);

const isBinary = (body: Body): body is ArrayBuffer | ArrayBufferView =>
  ArrayBuffer.isView(body) || kindOf(body).endsWith("ArrayBuffer");

const isBlob = (value: unknown): value is Blob | File => ["Blob", "File"].includes(kindOf(value));

/** Whether JSON, which sees only an object's own properties, would leave out what this one holds. */
function hidesContent(value: object): boolean {
  const prototype = Object.getPrototypeOf(value) as object | null;
  const isPlain = prototype === null || Object.getPrototypeOf(prototype) === null;
  if (isPlain || Array.isArray(value)) return false;
  if (isBlob(value) || ["Map", "Set", "Promise"].includes(kindOf(value))) return true;
  if (Object.keys(value).length > 0 || typeof value.valueOf() !== "object") return false;
  // An instance with methods and no properties keeps its state in private fields.
  return kindOf(value) !== "Object" || Object.getOwnPropertyNames(prototype).some((name) => name !== "constructor");
}

function refuseHiddenContent(key: string, value: unknown): unknown {
  if (typeof value !== "object" || value === null || !hidesContent(value)) return value;
  const kind = value.constructor?.name || kindOf(value);
  throw new TypeError(`JSON would lose the content of the ${kind}${key === "" ? "" : ` in "${key}"`}`);
}

function toJson(body: Body): string {
  try {
    const json = JSON.stringify(body, refuseHiddenContent) as string | undefined;
    if (json === undefined) throw new TypeError(`it is ${typeof body}`);
    return json;
  } catch (cause) {
    throw new MantouError("invalid", `a body must be text, bytes, a Blob or JSON data: ${describe(cause)}`, { cause });
  }
}

/** The body as it is now. A Blob cannot change, so it is read only when its turn comes. */
export function toContent(body: Body): Content {
  if (typeof body === "string") return { body: body.includes("\0") ? encoder.encode(body) : body, headers: TEXT_HEADERS };
  if (isBinary(body)) return { body: toBytes(body) };
  if (!isBlob(body)) return { body: toJson(body), headers: JSON_HEADERS };
  if (body.size > MAX_BLOB_BYTES) {
    throw new MantouError("too-large", `a body may have up to 16 MiB, and this one has ${body.size} bytes`);
  }
  const filename = "name" in body ? body.name : undefined;
  return { body, headers: { "content-type": body.type || undefined, filename } };
}

export const hasBlob = ({ body }: OutgoingFrame) => typeof body === "object" && !(body instanceof Uint8Array);

/** Replaces each body that is a Blob by its bytes. */
export async function readBlobs(frames: OutgoingFrame[]): Promise<void> {
  try {
    for (const frame of frames.filter(hasBlob)) frame.body = new Uint8Array(await (frame.body as Blob).arrayBuffer());
  } catch (cause) {
    throw new MantouError("invalid", `the Blob cannot be read: ${describe(cause)}`, { cause });
  }
}
