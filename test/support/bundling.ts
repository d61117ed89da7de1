/** The native package, and the optional ones that Nest loads only on demand. */
export const EXTERNAL = [
  'zeromq',
  '@nestjs/platform-*',
  '@nestjs/websockets',
  '@grpc/*',
  '@nats-io/*',
  'amqplib',
  'amqp-connection-manager',
  'ioredis',
  'kafkajs',
  'mqtt',
];

/** The banner that an ES bundle needs if it holds CommonJS packages. */
export const REQUIRE_IN_ESM = {
  js: "const require = process.getBuiltinModule('module').createRequire(import.meta.url);",
};
