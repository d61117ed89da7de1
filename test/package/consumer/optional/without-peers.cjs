// Runs before the optional peers are installed.
const { throws } = require('node:assert');

for (const peer of ['@nestjs/terminus', '@opentelemetry/api', 'etcd3']) {
  throws(() => require.resolve(peer), { code: 'MODULE_NOT_FOUND' });
}
void import('nestjs-kino').then(({ KinoModule }) => {
  console.log(typeof KinoModule, typeof require('nestjs-kino/testing').TestNetwork);
});
