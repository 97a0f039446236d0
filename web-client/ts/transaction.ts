// A transaction is gathered in the tab and sent whole, so that it can be resent whole.
import { ackFrame } from "./acks.js";
import { MantouError } from "./errors.js";
import { Delivery, type Client } from "./message.js";
import { ignore } from "./platform.js";
import { removal, type Send } from "./publisher.js";
import type { Body, Key, Message, PublishOptions, RemoveOptions, Transaction } from "./types.js";

export class PendingTransaction implements Transaction {
  readonly #client: Client;
  readonly #sends: Send[] = [];
  readonly #acked: Delivery[] = [];
  #open = true;

  constructor(client: Client) {
    this.#client = client;
  }

  publish(destination: string, body: Body, options?: PublishOptions): string {
    return this.publishAs(this.#client.publisher.newId(), destination, body, options);
  }

  remove(destination: string, key: Key, options?: RemoveOptions): string {
    return this.publish(destination, "", removal(key, options));
  }

  publishAs(id: string, destination: string, body: Body, options?: PublishOptions): string {
    this.#requireOpen();
    if (options?.presence) throw new MantouError("invalid", "presence cannot be part of a transaction");
    this.#sends.push(this.#client.publisher.prepare(id, destination, body, options));
    return id;
  }

  ack(message: Message): void {
    this.#requireOpen();
    if (!(message instanceof Delivery) || message.settlement) {
      throw new MantouError("invalid", "a transaction can only ack a delivered message that is not settled yet");
    }
    this.#acked.push(message);
  }

  /** Commits what `work` adds, unless it throws. */
  async run<T>(work: (transaction: this) => T | Promise<T>): Promise<T> {
    let result: T;
    try {
      result = await work(this);
    } finally {
      this.#open = false;
    }
    await this.#commit();
    return result;
  }

  #commit(): Promise<void> {
    const { session, publisher, acks } = this.#client;
    const headers = `transaction:${session.newId()}\n`;
    const frames = [
      { command: "BEGIN", headers },
      ...this.#sends.map((send) => ({ ...publisher.numbered(send), headers: headers + send.headers })),
      ...this.#acked.map((message) => ackFrame(message.ackId, headers)),
      { command: "COMMIT", headers },
    ];
    const committed = new Promise<void>((resolve, reject) => session.submit({ frames, resolve, reject }));
    for (const message of this.#acked) {
      message.settlement = committed.then(() => acks.end(message, true));
      message.settlement.catch(ignore);
      committed.catch(() => (message.settlement = undefined));
    }
    return committed;
  }

  #requireOpen(): void {
    if (!this.#open) throw new MantouError("closed", "the transaction has ended");
  }
}
