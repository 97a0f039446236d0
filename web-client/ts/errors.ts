/** What went wrong, for programs. `docs/browser-api.md` says when each occurs. */
export type ErrorCode =
  | "closed"
  | "conflict"
  | "expired"
  | "forbidden"
  | "full"
  | "handler"
  | "in-use"
  | "interrupted"
  | "invalid"
  | "limit"
  | "malformed"
  | "no-passcode"
  | "not-found"
  | "outbox-not-empty"
  | "rejected"
  | "slow-consumer"
  | "store-failed"
  | "store-refused"
  | "timeout"
  | "too-large"
  | "unauthorized"
  | "unreachable"
  | "unroutable"
  | "unsupported";

/** What every failing call rejects with, but for an aborted one, which rejects with its signal's reason. */
export class MantouError extends Error {
  override readonly name = "MantouError";
  /** What went wrong. */
  readonly code: ErrorCode;
  /** Whether the same call may succeed later. */
  readonly retryable: boolean;

  constructor(code: ErrorCode, message: string, options: { retryable?: boolean; cause?: unknown } = {}) {
    super(message, options);
    this.code = code;
    this.retryable = options.retryable ?? false;
  }
}
