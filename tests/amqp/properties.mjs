/** Every property but `userId`, and a header of every type. */
export const EVERY_PROPERTY = {
  contentType: "application/json",
  contentEncoding: "gzip",
  headers: {
    text: "饅頭\n:\\",
    yes: true,
    nothing: null,
    bytes: Buffer.from([0, 255, 10]),
    list: [1, "two", { three: [3.5] }],
    "": "an empty name",
    decimal: { "!": "decimal", value: { places: 2, digits: 314 } },
    ...Object.fromEntries(
      "int8 uint8 int16 uint16 int32 uint32 int64 float double timestamp"
        .split(" ")
        .map((type) => [type, { "!": type, value: 7 }]),
    ),
  },
  deliveryMode: 2,
  priority: 3,
  correlationId: "c-1",
  replyTo: "replies",
  expiration: "3600000",
  messageId: "m-1",
  timestamp: 1_700_000_000,
  type: "order.paid",
  appId: "shop",
  clusterId: "c",
};
