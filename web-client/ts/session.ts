// A tab's or a client's STOMP session: sends in batches, and outlives its connections by resending what has no receipt.
import { hasBlob, readBlobs } from "./body.js";
import { MantouError, type ErrorCode } from "./errors.js";
import { FrameWriter, type Frame, type OutgoingFrame } from "./frames.js";
import { ignore, nextTask, Queue } from "./platform.js";

/** Bounds on what awaits a receipt. They keep each task of the page short, and a resend small. */
const WINDOW_OPERATIONS = 2048;
const WINDOW_BYTES = 2 << 20;

/** What the CONNECT of each of a session's connections must say. */
export const GREETING = "accept-version:1.2\nerrors:recoverable\nbatch:true\n";

/** The session's end of a connection. */
export interface Peer {
  receive(frame: Frame): void;
  closed(): void;
}

export interface Connection {
  /** Takes the buffer of `bytes` away. */
  send(bytes: Uint8Array): void;
  close(): void;
}

/** The way to a broker. */
export interface Transport {
  /** Whether the broker is a server, which lives on when a connection ends. */
  readonly isRemote?: boolean;
  /** A connection whose CONNECT has been sent, if one can be had now. */
  connect(peer: Peer): Connection | undefined;
}

/** Frames that succeed or fail together. */
export interface Operation {
  frames: OutgoingFrame[];
  /** Set if it means nothing to a later connection, so that it counts as done when this one ends. */
  endsWithConnection?: boolean;
  resolve(): void;
  reject(error: MantouError): void;
  /** Set by the session: the id of its receipt, its size, its first error, and whether it was resent. */
  receipt?: string;
  bytes?: number;
  error?: MantouError;
  resent?: boolean;
}

/** Whoever has subscribed. */
export interface Receiver {
  readonly destination?: string;
  onMessage(frame: Frame): void;
  /** The upstream's answer to its `mirror-receipt`, which is `mirrorReceipt(id)`. */
  onMirrored?(error?: MantouError): void;
  /** The connection has ended. Returns what to send first on the next one. */
  onReset(): Operation | undefined;
  onEnded(error: MantouError): void;
}

export const mirrorReceipt = (subscription: string) => `m${subscription}`;

export function toError(frame: Frame): MantouError {
  const code = (frame.header("code") ?? "invalid") as ErrorCode;
  return new MantouError(code, frame.header("message") ?? code, { retryable: frame.header("retry") === "true" });
}

export const interrupted = (awaited: string) =>
  new MantouError("interrupted", `the connection to the broker ended before ${awaited} came`, { retryable: true });

/** The core refuses what follows a refused message, and the acks that were to be stored with one. */
const fellWithAnother = ({ frames }: Operation, { code }: MantouError) =>
  (code as string) === "out-of-order" || (code === "store-refused" && frames[0].command === "ACK");

export class Session {
  readonly receivers = new Map<string, Receiver>();
  /** Changes when the store is wiped or evicted, after which message ids start afresh. */
  storeId = "";
  /** Called when messages may come again although they were acked, before anything is resent. */
  onAcksInDoubt: () => void = ignore;

  readonly #transport: Transport;
  readonly #onStrayError: (error: MantouError) => void;
  readonly #writer = new FrameWriter();
  readonly #unsent = new Queue<Operation>();
  readonly #inFlight = new Queue<Operation>();
  #connection?: Connection;
  #bytesInFlight = 0;
  #window = WINDOW_OPERATIONS;
  /** Refused only because an earlier one was. They go again once all that is in flight has its answer. */
  #outOfOrder?: Operation[];
  #resubscriptions: Operation[] = [];
  #lastNumber = 0;
  #flushScheduled = false;
  #readingBlobs = false;
  #suspended = false;
  #endedBy?: MantouError;

  constructor(transport: Transport, onStrayError: (error: MantouError) => void) {
    this.#transport = transport;
    this.#onStrayError = onStrayError;
  }

  get isRemote(): boolean {
    return this.#transport.isRemote ?? false;
  }

  /** A name for a subscription or a transaction. */
  newId(): string {
    return String(++this.#lastNumber);
  }

  /** The operation that was submitted last, if it can still be added to. */
  get lastUnsent(): Operation | undefined {
    return this.#unsent.last;
  }

  /** All that has no receipt yet. */
  pending(): Operation[] {
    return [...(this.#outOfOrder ?? []), ...this.#inFlight.toArray(), ...this.#unsent.toArray()];
  }

  submit(operation: Operation): void {
    if (this.#endedBy) return operation.reject(this.#endedBy);
    this.#unsent.push(operation);
    this.#scheduleFlush();
  }

  /** Sends frames, and resolves with their receipt. */
  send(...frames: OutgoingFrame[]): Promise<void> {
    return new Promise((resolve, reject) => this.submit({ frames, resolve, reject }));
  }

  /** Resolves once all that was submitted so far has its answer. */
  async drained(): Promise<void> {
    const earlier = new Set(this.pending());
    for (let last; (last = this.pending().findLast((operation) => earlier.has(operation)));) {
      const operation = last;
      const { resolve, reject } = operation;
      await new Promise<void>((done) => {
        operation.resolve = () => done(resolve());
        operation.reject = (error) => done(reject(error));
      });
    }
  }

  connect(): void {
    if (this.#connection || this.#suspended || this.#endedBy) return;
    this.#connection = this.#transport.connect({
      receive: (frame) => this.#receive(frame),
      closed: () => this.#reset(),
    });
    if (!this.#connection) return;
    this.#unsent.prepend(this.#resubscriptions);
    this.flush();
  }

  /** Lets go of the connection, so that other tabs get the messages, until `resume`. */
  suspend(): void {
    this.#suspended = true;
    this.flush();
    const connection = this.#connection;
    if (connection) this.#reset();
    connection?.close();
  }

  resume(): void {
    this.#suspended = false;
    this.connect();
  }

  end(error: MantouError): void {
    if (this.#endedBy) return;
    this.#endedBy = error;
    this.#connection?.close();
    this.#connection = undefined;
    for (const receiver of this.receivers.values()) receiver.onEnded(error);
    this.receivers.clear();
    for (const operation of [...this.#takeUnanswered(), ...this.#unsent.takeAll()]) operation.reject(error);
  }

  // When idle, latency matters. When busy, waiting for the task to end makes one batch of many calls.
  #scheduleFlush(): void {
    if (this.#flushScheduled) return;
    this.#flushScheduled = true;
    void (this.#inFlight.length === 0 ? Promise.resolve() : nextTask()).then(() => {
      this.#flushScheduled = false;
      this.flush();
    });
  }

  /** Sends now what the window has room for. */
  flush(): void {
    if (!this.#connection || this.#outOfOrder) return;
    const before = this.#inFlight.length;
    while (this.#unsent.length > 0 && this.#inFlight.length < this.#window && this.#bytesInFlight < WINDOW_BYTES) {
      if (this.#unsent.first!.frames.some(hasBlob)) {
        void this.#readBlobs(this.#unsent.first!);
        break;
      }
      this.#write(this.#unsent.shift()!);
    }
    if (this.#inFlight.length > before) this.#connection.send(this.#writer.take());
  }

  /** What was submitted later waits, so that publishes keep their order. */
  async #readBlobs(operation: Operation): Promise<void> {
    if (this.#readingBlobs) return;
    this.#readingBlobs = true;
    await readBlobs(operation.frames).catch((error: MantouError) => {
      this.#unsent.prepend(this.#unsent.takeAll().filter((other) => other !== operation));
      operation.reject(error);
    });
    this.#readingBlobs = false;
    this.flush();
  }

  #write(operation: Operation): void {
    const { frames } = operation;
    // With nothing in flight, each earlier refusal has reached its caller, so the core may move past it.
    const skip = this.#inFlight.length === 0 ? "producer-skip:true\n" : "";
    operation.receipt = this.newId();
    operation.bytes = 0;
    operation.error = undefined;
    for (let index = 0; index < frames.length; index++) {
      const frame = frames[index];
      const receipt = index === frames.length - 1 ? `receipt:${operation.receipt}\n` : "";
      this.#writer.write(frame, frame.command === "SEND" ? receipt + skip : receipt);
      operation.bytes += frame.headers.length + ((frame.body as string | Uint8Array | undefined)?.length ?? 0);
    }
    this.#bytesInFlight += operation.bytes;
    this.#inFlight.push(operation);
  }

  #receive(frame: Frame): void {
    if (frame.is("MESSAGE")) return this.receivers.get(frame.header("subscription")!)?.onMessage(frame);
    if (frame.is("CONNECTED")) return void (this.storeId = frame.header("store-id") ?? "");

    const receipt = frame.header("receipt-id");
    const error = frame.is("ERROR") ? toError(frame) : undefined;
    const operation = this.#inFlight.first;
    if (receipt?.startsWith("m")) return this.receivers.get(receipt.slice(1))?.onMirrored?.(error);
    // The next host gets all that has no answer.
    if (error && frame.header("code") === "shutdown") return;
    if (!operation) return error && this.#onStrayError(error);
    // Answers come in order, so an error without a receipt is about an earlier frame of the first operation.
    operation.error ??= error;
    if (receipt === operation.receipt || frame.header("fatal") === "true") this.#finish(operation);
  }

  #finish(operation: Operation): void {
    this.#inFlight.shift();
    this.#bytesInFlight -= operation.bytes!;
    const { error } = operation;
    if (!error) {
      this.#window = Math.min(this.#window + 1, WINDOW_OPERATIONS);
      operation.resolve();
    } else if (fellWithAnother(operation, error)) {
      if ((this.#outOfOrder ??= []).push(operation) === 1) this.onAcksInDoubt();
    } else {
      operation.reject(error);
    }
    if (this.#outOfOrder && this.#inFlight.length === 0) {
      this.#unsent.prepend(this.#takeUnanswered());
      // Starting slowly keeps a run of refusals from resending a whole window for each.
      this.#window = 1;
    }
    if (this.#unsent.length > 0) this.#scheduleFlush();
  }

  #takeUnanswered(): Operation[] {
    const operations = [...(this.#outOfOrder ?? []), ...this.#inFlight.takeAll()];
    this.#outOfOrder = undefined;
    this.#bytesInFlight = 0;
    return operations;
  }

  #reset(): void {
    if (this.#endedBy) return;
    this.#connection = undefined;
    this.onAcksInDoubt();
    const unanswered = this.#takeUnanswered();
    for (const operation of unanswered) {
      operation.resent = true;
      if (!operation.endsWithConnection) continue;
      if (this.isRemote && operation.frames[0].command === "SEND") operation.reject(interrupted("the receipt"));
      else operation.resolve();
    }
    const outdated = new Set(this.#resubscriptions);
    this.#unsent.prepend(this.#unsent.takeAll().filter((operation) => !outdated.has(operation)));
    this.#unsent.prepend(unanswered.filter((operation) => !operation.endsWithConnection));
    this.#resubscriptions = [...this.receivers.values()].flatMap((receiver) => receiver.onReset() ?? []);
    this.connect();
  }
}
