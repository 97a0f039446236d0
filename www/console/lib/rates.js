/** The least time over which a rate is taken: a shorter one would only magnify noise. */
const WINDOW_MS = 1000;

/** Turns the readings of rising counters into rates. */
export class Rates {
  /** @type {Map<string, { value: number, at: number, perSecond: number }>} */
  #readings = new Map();

  /**
   * Notes a reading, and tells how fast the counter has lately risen: `undefined` the first time.
   * @param {string} counter
   * @param {number} value
   */
  of(counter, value) {
    const at = performance.now();
    const last = this.#readings.get(counter);
    if (!last || at - last.at >= WINDOW_MS) {
      const perSecond = last ? (Math.max(0, value - last.value) * 1000) / (at - last.at) : NaN;
      this.#readings.set(counter, { value, at, perSecond });
    }
    const perSecond = this.#readings.get(counter)?.perSecond;
    return Number.isNaN(perSecond) ? undefined : perSecond;
  }
}
