// Runs before the optional peers are installed.
const { ok, throws } = require('node:assert');

for (const peer of ['@nestjs/terminus', '@opentelemetry/api', 'pg', '@electric-sql/pglite']) {
  throws(() => require.resolve(peer), { code: 'MODULE_NOT_FOUND' });
}
// It loads its driver only when it connects.
ok(require('nestjs-kino/postgres').DurableModule);
void import('nestjs-kino').then(({ KinoModule }) => {
  console.log(typeof KinoModule, typeof require('nestjs-kino/testing').TestNetwork);
});
