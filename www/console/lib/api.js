// Calls the admin API. Addresses are relative, so that the console also works under a reverse proxy's prefix.

/**
 * A template tag that keeps each value within its own part of an address.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} values
 */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/**
 * Resolves to the JSON answer, or rejects with the broker's reason.
 * @template T
 * @param {string} method
 * @param {string} address
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function call(method, address, body) {
  const response = await fetch(`api/${address}`, {
    method,
    headers: { "x-requested-with": "console", ...(body && { "content-type": "application/json" }) },
    body: body ? JSON.stringify(body) : null,
  }).catch(() => {
    throw new Error("the broker does not answer");
  });
  // Without a session, the same address is the login page.
  if (response.status === 401) location.reload();
  const answer = response.status === 204 ? null : await response.json();
  if (!response.ok) throw new Error(answer.message);
  return answer;
}

/** @type {<T>(address: string) => Promise<T>} */
export const get = (address) => call("GET", address);

/** @param {unknown} error */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));
