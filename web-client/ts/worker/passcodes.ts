// Gets the link's passcode from a tab, however long that takes: its user may be filling in a form.
import { defer, type Deferred } from "../platform.js";

/** After this long a tab is asked again, in case its first call hangs. Each wait is twice the last. */
const FIRST_WAIT_MS = 20_000;

export class Passcodes {
  readonly #ask: (attempt: number) => void;
  readonly #onProblem: (problem?: string) => void;
  #wanted?: Deferred<string | undefined>;
  #attempt = 0;
  #timer?: ReturnType<typeof setTimeout>;

  /** `onProblem` hears why there is no passcode, and `undefined` once there is one. */
  constructor(ask: (attempt: number) => void, onProblem: (problem?: string) => void) {
    this.#ask = ask;
    this.#onProblem = onProblem;
  }

  /** Resolves with the first answer. Callers that overlap share it. */
  get(): Promise<string | undefined> {
    if (!this.#wanted) {
      this.#wanted = defer();
      this.askAgain();
    }
    return this.#wanted.promise;
  }

  /** Repeats the question, if it is still open. */
  askAgain(waitMs = FIRST_WAIT_MS): void {
    if (!this.#wanted) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#onProblem("the passcode function has not answered yet");
      this.askAgain(2 * waitMs);
    }, waitMs);
    this.#ask(++this.#attempt);
  }

  /** Takes a tab's answer. A passcode is good from any attempt, but only the last one's failure ends the wait. */
  take(attempt: number, passcode?: string, error?: string): void {
    const wanted = this.#wanted;
    if (!wanted || (error !== undefined && attempt !== this.#attempt)) return;
    this.stop();
    const problem = error === undefined ? undefined : `the passcode function failed: ${error}`;
    this.#onProblem(problem);
    if (problem) wanted.reject(problem);
    else wanted.resolve(passcode);
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#wanted = undefined;
  }
}
