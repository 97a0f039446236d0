// The entry of `mantou/react`. Each hook takes a `Broker` or a client, or nothing while there is none yet.
//
// Only effects touch that, so a server renders the empty state, and hydration finds the same.
import { useEffect, useRef, useState, type DependencyList } from "react";
import type { Envelope, Handler, SubscribeOptions, Subscription, Watch } from "./types.js";

type Maybe<T> = T | null | undefined;

const NO_MESSAGES: readonly Envelope[] = Object.freeze([]);

/**
 * Runs `follow` until one of `inputs` changes, and gives the last value that it has passed to `show` for those inputs.
 * A failure goes to the nearest error boundary, unless it only says that the broker was closed.
 */
function useFollowed<T>(
  follow: (signal: AbortSignal, show: (value: T) => void) => Promise<unknown>,
  inputs: DependencyList,
): T | undefined {
  const [latest, setLatest] = useState<{ inputs: DependencyList; value?: T; error?: unknown }>();
  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    const settle = (outcome: { value: T } | { error: unknown }) => signal.aborted || setLatest({ inputs, ...outcome });
    // StrictMode cleans an effect up at once. Starting later keeps that first run from taking messages.
    Promise.resolve()
      .then(() => signal.aborted || follow(signal, (value) => settle({ value })))
      .catch((error) => error?.code === "closed" || settle({ error }));
    return () => {
      controller.abort();
      setLatest(undefined);
    };
  }, inputs);
  if (!latest?.inputs.every((input, index) => Object.is(input, inputs[index]))) return undefined;
  if ("error" in latest) throw latest.error;
  return latest.value;
}

/** The status of a broker or a client, or `undefined` until that is known. */
export function useStatus<Status>(source: Maybe<EventTarget & { status(): Promise<Status> }>): Status | undefined {
  return useFollowed<Status>(
    async (signal, show) => {
      if (!source) return;
      source.addEventListener("status", (event) => show((event as CustomEvent<Status>).detail), { signal });
      show(await source.status());
    },
    [source],
  );
}

/** The entries of a topic or a pattern, oldest first. They are empty until the watch has opened. */
export function useWatch(
  source: Maybe<{ watch(destination: string, options: { signal: AbortSignal }): Promise<Watch> }>,
  destination: Maybe<string>,
): readonly Envelope[] {
  const messages = useFollowed<readonly Envelope[]>(
    async (signal, show) => {
      if (!source || !destination) return;
      const watch = await source.watch(destination, { signal });
      watch.addEventListener("change", () => show(watch.messages), { signal });
      show(watch.messages);
    },
    [source, destination],
  );
  return messages ?? NO_MESSAGES;
}

/**
 * Subscribes while the component is mounted. Each message goes to the `handler` of the latest render, and only options
 * with other values subscribe anew.
 */
export function useSubscription(
  source: Maybe<{ subscribe(destination: string, handler: Handler, options?: SubscribeOptions): Promise<Subscription> }>,
  destination: Maybe<string>,
  handler: Handler,
  options: Omit<SubscribeOptions, "signal"> = {},
): void {
  const latest = useRef(handler);
  useEffect(() => void (latest.current = handler));
  useFollowed(
    async (signal) =>
      destination && source?.subscribe(destination, (message) => latest.current(message), { ...options, signal }),
    [source, destination, JSON.stringify(options)],
  );
}
