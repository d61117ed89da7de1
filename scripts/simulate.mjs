// Runs the simulations on many more seeds than `npm test` does, or on those in SEEDS.
import { installIfMissing, vitest } from './tools.mjs';

await installIfMissing();
process.env.SEEDS ??= '1-10000';
await vitest('run', 'test/simulation', ...process.argv.slice(2));
