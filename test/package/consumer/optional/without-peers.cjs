// Runs before the optional peers are installed.
const { throws } = require('node:assert');

for (const peer of ['@nestjs/terminus', '@opentelemetry/api', 'pg', '@electric-sql/pglite']) {
  throws(() => require.resolve(peer), { code: 'MODULE_NOT_FOUND' });
}
// It loads its driver only when it connects.
require('nestjs-kino/postgres');
void import('nestjs-kino').then(({ KinoModule }) => {
  console.log(typeof KinoModule, typeof require('nestjs-kino/testing').TestNetwork);
});
