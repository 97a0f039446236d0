// STOMP 1.2 frames, as far as talking to Mantou's own core needs them.
import { MantouError } from "./errors.js";
import { decoder, encoder } from "./platform.js";

const ESCAPES: Record<string, string> = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", ":": "\\c" };
const UNESCAPES: Record<string, string> = { "\\": "\\", n: "\n", r: "\r", c: ":" };
const SPECIAL = /[\\\n\r:\0]/;
const NEWLINE = 10;

export function escape(text: string): string {
  if (!SPECIAL.test(text)) return text;
  if (text.includes("\0")) throw new MantouError("invalid", `a header cannot hold a NUL: ${JSON.stringify(text)}`);
  return text.replace(/[\\\n\r:]/g, (special) => ESCAPES[special]);
}

function unescape(text: string): string {
  return text.includes("\\") ? text.replace(/\\(.)/g, (_, letter: string) => UNESCAPES[letter]) : text;
}

export const headerLine = (name: string, value: string) => `${name}:${escape(value)}\n`;

/** Encodes headers, but for those that are undefined or that `omit` names. */
export function headerLines(headers: Record<string, unknown> | undefined, omit?: ReadonlySet<string>): string {
  let lines = "";
  for (const name in headers) {
    const value = headers[name];
    if (value !== undefined && !omit?.has(name)) lines += headerLine(escape(name), String(value));
  }
  return lines;
}

/** A frame to send. A body that is text holds no NUL, and one that is a Blob is read before it is written. */
export interface OutgoingFrame {
  command: string;
  /** Encoded, each with its line end. */
  headers: string;
  body?: string | Uint8Array | Blob;
}

/** Stands for a small binary body until the text around it is encoded. */
const BLANKS = " ".repeat(1024);

/** Gathers frames into one buffer. Runs of text are encoded in one call, which is far faster than one each. */
export class FrameWriter {
  #buffer = new Uint8Array(0);
  #length = 0;
  #text = "";
  /** The bodies that have blanks in the text, and where each of those starts. */
  #bodies: Uint8Array[] = [];
  #starts: number[] = [];

  write(frame: OutgoingFrame, firstHeaders: string): void {
    const { command, headers } = frame;
    const body = (frame.body ?? "") as string | Uint8Array;
    if (typeof body === "string") {
      this.#text += `${command}\n${firstHeaders}${headers}\n${body}\0`;
      return;
    }
    this.#text += `${command}\n${firstHeaders}content-length:${body.length}\n${headers}\n`;
    if (body.length <= BLANKS.length) {
      this.#bodies.push(body);
      this.#starts.push(this.#text.length);
      this.#text += BLANKS.slice(0, body.length);
    } else {
      this.#encodeText(body.length);
      this.#buffer.set(body, this.#length);
      this.#length += body.length;
    }
    this.#text += "\0";
  }

  take(): Uint8Array {
    this.#encodeText(0);
    const bytes = this.#buffer.slice(0, this.#length);
    if (this.#length > 1 << 20) this.#buffer = new Uint8Array(0);
    this.#length = 0;
    return bytes;
  }

  #encodeText(spareBytes: number): void {
    const text = this.#text;
    const needed = this.#length + 3 * text.length + spareBytes;
    if (needed > this.#buffer.length) {
      const grown = new Uint8Array(Math.max(needed, 2 * this.#buffer.length));
      grown.set(this.#buffer.subarray(0, this.#length));
      this.#buffer = grown;
    }
    const room = this.#buffer.subarray(this.#length);
    const { written } = encoder.encodeInto(text, room);
    let [characters, bytes] = [0, 0];
    this.#starts.forEach((start, index) => {
      bytes += written === text.length ? start - characters : encoder.encode(text.slice(characters, start)).length;
      characters = start;
      room.set(this.#bodies[index], bytes);
    });
    this.#length += written;
    [this.#text, this.#bodies, this.#starts] = ["", [], []];
  }
}

/** A frame from the core. Its headers and body are picked out only when asked for. */
export class Frame {
  readonly #head: string;
  readonly #bytes: Uint8Array;
  readonly #bodyStart: number;
  readonly end: number;

  /** `head` is the command and the headers, each with its line end. */
  constructor(head: string, bytes: Uint8Array, bodyStart: number) {
    this.#head = head;
    this.#bytes = bytes;
    this.#bodyStart = bodyStart;
    const length = this.is("RECEIPT") ? "0" : this.header("content-length");
    this.end = length === undefined ? bytes.indexOf(0, bodyStart) : bodyStart + Number(length);
  }

  is(command: string): boolean {
    return this.#head.startsWith(command);
  }

  copyBody(): Uint8Array {
    return this.#bytes.slice(this.#bodyStart, this.end);
  }

  text(): string {
    return decoder.decode(this.#bytes.subarray(this.#bodyStart, this.end));
  }

  header(name: string): string | undefined {
    const head = this.#head;
    for (let at = head.indexOf(name); at >= 0; at = head.indexOf(name, at + 1)) {
      const colon = at + name.length;
      if (head[at - 1] === "\n" && head[colon] === ":")
        return unescape(head.slice(colon + 1, head.indexOf("\n", colon)));
    }
  }

  /** All of the headers. Of two with one name, the first counts. */
  headers(): Record<string, string> {
    const entries = new Map<string, string>();
    for (const line of this.#head.split("\n").slice(1, -1)) {
      const colon = line.indexOf(":");
      const name = unescape(line.slice(0, colon));
      if (!entries.has(name)) entries.set(name, unescape(line.slice(colon + 1)));
    }
    return Object.fromEntries(entries);
  }
}

/** Stands for each byte that is not ASCII. */
const OTHER_BYTE = "\x7f";
const scratch = new Uint32Array(1 << 14);

/** One character for each byte. Decoding all heads at once like this is several times faster than one by one. */
function toAscii(bytes: Uint8Array): string {
  const count = Math.ceil(bytes.length / 4);
  const words = count <= scratch.length ? scratch : new Uint32Array(count);
  const copy = new Uint8Array(words.buffer, 0, bytes.length);
  copy.set(bytes);
  for (let index = 0; index < count; index++) {
    const highBits = words[index] & 0x80808080;
    words[index] = (words[index] | (highBits - (highBits >>> 7))) & 0x7f7f7f7f;
  }
  return decoder.decode(copy);
}

/** Calls `onFrame` for each of the whole frames that `bytes` is made of. */
export function readFrames(bytes: Uint8Array, onFrame: (frame: Frame) => void): void {
  const text = toAscii(bytes);
  for (let start = 0; ;) {
    // Line ends between frames are heart-beats.
    while (bytes[start] === NEWLINE) start++;
    if (start >= bytes.length) return;
    const blankLine = text.indexOf("\n\n", start) + 1;
    const asciiHead = text.slice(start, blankLine);
    const head = asciiHead.includes(OTHER_BYTE) ? decoder.decode(bytes.subarray(start, blankLine)) : asciiHead;
    const frame = new Frame(head, bytes, blankLine + 1);
    // Only something other than Mantou sends what is no whole frame.
    if (blankLine === 0 || !(frame.end > start)) return;
    onFrame(frame);
    start = frame.end + 1;
  }
}
