// Several tabs on one broker, and what happens when one of them closes, crashes, freezes or reloads.
/* global broker, collect, drain, eventually, pause, publishAll, range, jobs, news, prices */
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { until } from "../support/index.mjs";
import { crashTab, devTools, dist, openBroker, useBrowser } from "./harness.mjs";
import { range as numbers } from "./page/helpers.js";

const newSite = useBrowser();
const byNumber = (a, b) => a - b;
const setLifecycle = (page, state) => devTools(page, "Page.setWebLifecycleState", { state });

const MISHAPS = {
  closes: (page) => page.close(),
  crashes: crashTab,
  freezes: (page) => setLifecycle(page, "frozen"),
  reloads: (page) => page.reload(),
};

/** The first tab is the one whose worker runs the broker. */
async function openThreeTabs(t, sharedWorker) {
  const site = await newSite(t, { sharedWorker });
  const tabs = [];
  while (tabs.length < 3) {
    tabs.push(await site.openTab());
    await openBroker(tabs.at(-1));
  }
  return tabs;
}

/** Subscribes in three ways. The queue's handler is slow, so that a mishap finds it running. */
function subscribeToAll(page) {
  return page.evaluate(async () => {
    globalThis.news = await collect(broker, "/topic/news");
    globalThis.prices = await collect(broker, "/topic/news", { durable: "prices" });
    globalThis.jobs = [];
    await broker.subscribe("/queue/jobs", (message) => pause(20, jobs.push(message.text())), { concurrency: 50 });
  });
}

/** Publishes without a break until `stopAt` is set and reached. */
function startPublishing(page) {
  return page.evaluate(() => {
    globalThis.sent = 0;
    globalThis.publishing = (async () => {
      for (; globalThis.sent < (globalThis.stopAt ?? Infinity); globalThis.sent += 5) {
        const bodies = range(5, globalThis.sent);
        await Promise.all([publishAll(broker, "/topic/news", bodies), publishAll(broker, "/queue/jobs", bodies)]);
      }
      return globalThis.sent;
    })();
  });
}

const stopPublishing = (page) =>
  page.evaluate(() => ((globalThis.stopAt = globalThis.sent + 100), globalThis.publishing));
const seenBy = (page) => page.evaluate(() => ({ news: news.texts, prices: prices.texts, jobs }));

for (const sharedWorker of [true, false]) {
  describe(sharedWorker ? "with SharedWorker" : "without SharedWorker", () => {
    test("a topic reaches all tabs, a queue message one, and a durable name the first", async (t) => {
      const tabs = await openThreeTabs(t, sharedWorker);
      for (const tab of tabs) await subscribeToAll(tab);
      await tabs[1].evaluate(() => publishAll(broker, "/topic/news", range(30)));
      await tabs[2].evaluate(() => publishAll(broker, "/queue/jobs", range(30)));
      const seen = await until(async () => {
        const seen = await Promise.all(tabs.map(seenBy));
        return (
          seen.every(({ news, jobs }) => news.length === 30 && jobs.length === 10) &&
          seen[0].prices.length === 30 &&
          seen
        );
      });
      assert.deepEqual(
        seen.map(({ news }) => news),
        [numbers(30), numbers(30), numbers(30)],
      );
      assert.deepEqual(seen.flatMap(({ jobs }) => jobs).sort(byNumber), numbers(30));
      assert.deepEqual(
        seen.map(({ prices }) => prices),
        [numbers(30), [], []],
      );
    });

    for (const [name, befall] of Object.entries(MISHAPS)) {
      test(`when the hosting tab ${name} in mid-publish, the others lose and double nothing`, async (t) => {
        const [host, ...others] = await openThreeTabs(t, sharedWorker);
        for (const tab of others) await subscribeToAll(tab);
        await startPublishing(others[0]);
        await others[0].evaluate(() => eventually(() => globalThis.sent > 100));
        await befall(host);
        const all = numbers(await stopPublishing(others[0]));

        const seen = await until(async () => {
          const seen = await Promise.all(others.map(seenBy));
          const arrived = (key) => seen.some((tab) => tab[key].includes(all.at(-1)));
          const jobs = new Set(seen.flatMap((tab) => tab.jobs));
          return (
            seen.every(({ news }) => news.includes(all.at(-1))) && arrived("prices") && jobs.size === all.length && seen
          );
        });
        assert.deepEqual(
          seen.map(({ news }) => news),
          [all, all],
        );
        assert.deepEqual(seen.flatMap(({ prices }) => prices).sort(byNumber), all);
        assert.deepEqual(seen.flatMap(({ jobs }) => jobs).sort(byNumber), all);
      });

      test(`when a consuming tab ${name}, the next gets its unacked messages first, marked redelivered`, async (t) => {
        const [host, consumer, heir] = await openThreeTabs(t, sharedWorker);
        await consumer.evaluate(async () => {
          const held = await collect(broker, "/topic/sales", { durable: "sales", ack: "manual" });
          await publishAll(broker, "/topic/sales", range(3));
          await held.take(3);
          await held.messages[0].ack();
        });
        await heir.evaluate(
          async () => void (globalThis.prices = await collect(broker, "/topic/sales", { durable: "sales" })),
        );
        await befall(consumer);
        await host.evaluate(() => broker.publish("/topic/sales", "3"));
        const heirHas = (count) =>
          heir.evaluate(
            async (count) => (await prices.take(count), prices.messages.map((m) => `${m.text()} ${m.redelivered}`)),
            count,
          );
        if (name !== "freezes") {
          const seen = await heirHas(3);
          assert.deepEqual([...seen.slice(0, 2), seen[2][0]], ["1 true", "2 true", "3"]);
          return;
        }
        // A frozen tab is not dead: what its handlers hold stays theirs, and the rest goes on.
        assert.deepEqual(
          (await heirHas(1)).map(([text]) => text),
          ["3"],
        );
        await consumer.close();
        assert.deepEqual((await heirHas(3)).slice(1), ["1 true", "2 true"]);
      });
    }

    test("a tab that was frozen finishes its publishes and catches up", async (t) => {
      const [frozen, other] = await openThreeTabs(t, sharedWorker);
      await subscribeToAll(frozen);
      await startPublishing(frozen);
      await frozen.evaluate(() => eventually(() => globalThis.sent > 100));
      await setLifecycle(frozen, "frozen");
      await other.evaluate(() => broker.publish("/topic/news", "meanwhile"));
      await setLifecycle(frozen, "active");
      const all = numbers(await stopPublishing(frozen));
      await frozen.evaluate((count) => eventually(() => jobs.length >= count && news.texts.length > count), all.length);
      const seen = await seenBy(frozen);
      assert.deepEqual(seen.news.toSpliced(seen.news.indexOf("meanwhile"), 1), all);
      assert.deepEqual(seen.jobs.sort(byNumber), all);
    });
  });
}

test("a tab of a new release, whose files have other addresses, joins the old one and outlives it", async (t) => {
  const site = await newSite(t, {}, { "/next/": dist });
  const [old, next] = [await site.openTab(), await site.openTab()];
  await openBroker(old);
  await next.evaluate(async () => void (globalThis.broker = await (await import("/next/mantou.js")).Broker.open()));
  await old.evaluate(() => broker.publish("/queue/q", "old"));
  await next.evaluate(() => broker.publish("/queue/q", "both"));
  await old.close();
  assert.deepEqual(await next.evaluate(() => drain(broker, "/queue/q")), ["old", "both"]);
});
