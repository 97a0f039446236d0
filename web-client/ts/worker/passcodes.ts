// Gets the link's passcode from a tab, however long that takes: its user may be filling in a form.
import { decoder, defer, type Deferred } from "../platform.js";
import type { LinkErrorCode } from "../types.js";

/** After this long a tab is asked again, in case its first call hangs. Each wait is twice the last. */
const FIRST_WAIT_MS = 20_000;

/** Why there is no passcode to connect with. */
export interface PasscodeProblem {
  linkErrorCode: LinkErrorCode;
  linkError: string;
}

export interface PasscodeUser {
  ask(attempt: number): void;
  /** Whether the link may use a token with this subject. */
  acceptsSubject(subject: string): boolean;
  /** Hears `undefined` once there is a passcode. */
  onProblem(problem?: PasscodeProblem): void;
}

const noPasscode = (linkError: string): PasscodeProblem => ({ linkErrorCode: "no-passcode", linkError });

/** The `sub` claim, if the passcode is a JSON Web Token. Only the upstream can tell whether it is genuine. */
function subjectOf(passcode = ""): string | undefined {
  try {
    const binary = atob(passcode.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    const { sub } = JSON.parse(decoder.decode(Uint8Array.from(binary, (byte) => byte.charCodeAt(0))));
    return typeof sub === "string" ? sub : undefined;
  } catch {
    return undefined;
  }
}

export class Passcodes {
  readonly #user: PasscodeUser;
  #wanted?: Deferred<string | undefined>;
  #attempt = 0;
  #timer?: ReturnType<typeof setTimeout>;

  constructor(user: PasscodeUser) {
    this.#user = user;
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
      this.#user.onProblem(noPasscode("the passcode function has not answered yet"));
      this.askAgain(2 * waitMs);
    }, waitMs);
    this.#user.ask(++this.#attempt);
  }

  /** Takes a tab's answer. A passcode is good from any attempt, but only the last one's failure ends the wait. */
  take(attempt: number, passcode?: string, error?: string): void {
    const wanted = this.#wanted;
    if (!wanted || (error !== undefined && attempt !== this.#attempt)) return;
    this.stop();
    const problem = error === undefined ? this.#check(passcode) : noPasscode(`the passcode function failed: ${error}`);
    this.#user.onProblem(problem);
    if (problem) wanted.reject(problem.linkError);
    else wanted.resolve(passcode);
  }

  #check(passcode?: string): PasscodeProblem | undefined {
    const subject = subjectOf(passcode);
    if (subject === undefined || this.#user.acceptsSubject(subject)) return undefined;
    const linkError = `the token is that of "${subject}", and the outbox waits for the user who filled it`;
    return { linkErrorCode: "wrong-user", linkError };
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#wanted = undefined;
  }
}
