/** Resolves with the milliseconds that `work` takes. */
export async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** Runs those of `parts` that have one of `names`, or all of them if none is named. */
export async function runParts(parts, names) {
  const known = Object.keys(parts);
  const unknown = names.find((name) => !known.includes(name));
  if (unknown) throw new Error(`there is no part "${unknown}"; the parts are ${known.join(", ")}`);
  for (const name of names.length > 0 ? names : known) await parts[name]();
}
