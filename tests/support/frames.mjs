// STOMP frames, written from the specification so that the tests share no code with the broker.

const NUL = Buffer.of(0);
const [LF, CR] = [10, 13];
const ESCAPES = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", ":": "\\c" };
const UNESCAPES = { "\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\c": ":" };

const isEscaped = (command, version) => version !== "1.0" && !["CONNECT", "STOMP", "CONNECTED"].includes(command);

/** The bytes of a frame. Headers that are `undefined` are left out; a body gets a `content-length`. */
export function encodeFrame(command, headers = {}, body = "", version = "1.2") {
  const special = version === "1.2" ? /[\\\n\r:]/g : /[\\\n:]/g;
  const spell = isEscaped(command, version) ? (text) => text.replace(special, (c) => ESCAPES[c]) : (text) => text;
  let head = `${command}\n`;
  if (body.length > 0 && !("content-length" in headers)) head += `content-length:${Buffer.byteLength(body)}\n`;
  for (const name in headers) {
    if (headers[name] !== undefined) head += `${spell(name)}:${spell(String(headers[name]))}\n`;
  }
  if (typeof body === "string") return Buffer.from(`${head}\n${body}\0`);
  return Buffer.concat([Buffer.from(`${head}\n`), body, NUL]);
}

/** A received frame: `command`, `headers`, `body` (a Buffer) and `text`. */
class Frame {
  constructor(command, headers) {
    Object.assign(this, { command, headers });
  }

  get text() {
    return this.body.toString();
  }
}

/** Turns a byte stream into frames, and counts the heart-beats between them. */
export class FrameParser {
  version = "1.2";
  heartBeats = 0;
  #chunks = [];
  #missing = 0;

  /** Returns the frames that `chunk` completes. */
  push(chunk) {
    this.#chunks.push(chunk);
    this.#missing -= chunk.length;
    if (this.#missing > 0) return [];
    let bytes = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks);
    const frames = [];
    for (;;) {
      let start = 0;
      for (; bytes[start] === LF || bytes[start] === CR; start++) if (bytes[start] === LF) this.heartBeats++;
      bytes = bytes.subarray(start);
      const length = this.#parse(bytes, frames);
      if (length === 0) break;
      bytes = bytes.subarray(length);
    }
    this.#chunks = bytes.length > 0 ? [bytes] : [];
    return frames;
  }

  /** Adds the frame that starts `bytes` to `frames` and returns its length, or 0 if it is incomplete. */
  #parse(bytes, frames) {
    const headEnd = bytes.indexOf("\n\n");
    if (headEnd < 0) return 0;
    const frame = this.#parseHead(bytes.toString("utf8", 0, headEnd));
    const length = frame.headers["content-length"];
    const end = length === undefined ? bytes.indexOf(0, headEnd) : headEnd + 2 + Number(length);
    this.#missing = end + 1 - bytes.length;
    if (end < 0 || this.#missing > 0) return 0;
    if (bytes[end] !== 0) throw new Error(`no NUL after the ${length} bytes of a ${frame.command} body`);
    frame.body = bytes.subarray(headEnd + 2, end);
    if (frame.command === "CONNECTED") this.version = frame.headers.version ?? "1.0";
    frames.push(frame);
    return end + 1;
  }

  #parseHead(head) {
    const [command, ...lines] = head.split("\n");
    const escaped = isEscaped(command, this.version) && head.includes("\\");
    const read = escaped ? (text) => text.replace(/\\[\\nrc]/g, (pair) => UNESCAPES[pair]) : (text) => text;
    const headers = {};
    for (const line of lines) {
      const colon = line.indexOf(":");
      if (colon < 0) throw new Error(`a ${command} frame has the header line ${JSON.stringify(line)}`);
      const name = read(line.slice(0, colon));
      if (!Object.hasOwn(headers, name)) headers[name] = read(line.slice(colon + 1));
    }
    return new Frame(command, headers);
  }
}
