export { Broker, type BrokerEventTarget } from "./broker.js";
export { MantouError, type ErrorCode } from "./errors.js";
export type * from "./types.js";
