// What the admin API answers, as far as the console reads it. /api/openapi.json describes each field.

/** @typedef {{ user: string, read_only: boolean }} Session */
/** @typedef {{ cause: string, reason: string }} Stuck */
/** @typedef {{ used_bytes: number, limit_bytes: number }} Usage */
/** @typedef {{ messages: number }} Affected */

/**
 * @template T
 * @typedef {{ items: T[], total: number }} Page
 */

/**
 * @typedef {object} Backlog
 * @property {number} ready
 * @property {number} unacked
 * @property {number} bytes
 * @property {number} consumers
 * @property {number | null} oldest_age_ms
 * @property {Stuck | null} stuck
 */

/** @typedef {Backlog & { name: string, paused: boolean, published: number, acked: number }} Queue */

/**
 * @typedef {object} Consumer
 * @property {string} connection
 * @property {string} subscription
 * @property {string | null} selector
 * @property {number} priority
 * @property {number} unacked
 * @property {number} prefetch
 */

/**
 * @typedef {object} Binding
 * @property {string} exchange
 * @property {string} key
 * @property {string} [queue]
 * @property {string} [to_exchange]
 * @property {Record<string, unknown>} [headers]
 * @property {boolean} [match_any]
 */

/** @typedef {{ transient: boolean, exclusive: boolean, auto_delete: boolean }} Lifetime */
/** @typedef {Queue & Lifetime & { attached: Consumer[], bindings: Binding[], settings: Record<string, unknown> }} QueueDetail */
/** @typedef {{ name: string, subscribers: number, durables: number, published: number, retained: boolean, entries: number }} Topic */

/**
 * @typedef {object} Exchange
 * @property {string} name
 * @property {string} kind
 * @property {boolean} builtin
 * @property {boolean} transient
 * @property {boolean} auto_delete
 * @property {boolean} internal
 * @property {boolean} delayed
 * @property {string | null} alternate
 * @property {number} bindings
 */

/**
 * @typedef {object} DurableIdentity
 * @property {string} id
 * @property {string} name
 * @property {string} destination
 * @property {string} user
 * @property {string | null} client_id
 * @property {string | null} selector
 * @property {boolean} online
 * @property {number} lag
 */

/** @typedef {Backlog & DurableIdentity} Subscription */

/**
 * @typedef {object} Connection
 * @property {string} id
 * @property {string} peer
 * @property {string} protocol
 * @property {string} user
 * @property {string | null} client_id
 * @property {number} subscriptions
 * @property {number} unacked
 * @property {number} age_ms
 * @property {string | null} blocked
 */

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {number} sequence
 * @property {"ready" | "unacked"} state
 * @property {string | null} origin
 * @property {number} timestamp_ms
 * @property {boolean} persistent
 * @property {Record<string, string>} headers
 * @property {number} size
 * @property {string} body
 * @property {"text" | "base64"} encoding
 * @property {boolean} truncated
 */

/**
 * @typedef {object} Totals
 * @property {number} queues
 * @property {number} durables
 * @property {number} connections
 * @property {number} ready
 * @property {number} unacked
 * @property {number} stuck_queues
 * @property {number} blocked_producers
 * @property {Usage} memory
 * @property {Usage} store
 * @property {Usage} temp
 * @property {Queue[]} stuck
 * @property {{ name: string, durable: boolean, bytes: number }[]} holders
 * @property {Link[]} links
 * @property {Plugin[]} plugins
 */

/** @typedef {{ name: string, online: boolean, outbox: number }} Link */
/** @typedef {{ name: string, calls: number, rejected: number, failed: number, seconds: number, last_failure: string | null }} Plugin */
/** @typedef {{ version: string, role: "active" | "standby", uptime_ms: number, broker: Totals | null }} Overview */
/** @typedef {{ time_ms: number, published: number, delivered: number, ready: number, unacked: number }} Sample */

/**
 * What a page is given.
 * @typedef {object} Context
 * @property {string} name The queue or exchange that the address names, or "".
 * @property {URLSearchParams} query
 * @property {boolean} canChange Whether the admin's role allows changes.
 * @property {() => void} refresh Fetches the page's data again, now.
 */

/**
 * A page's nodes, and what brings them up to date.
 * @typedef {{ nodes: import("./dom.js").Child, load?: () => Promise<unknown> }} View
 */

export {};
