// Builds the package and the sample app, and runs the sample app with this script's arguments.
import { nest } from './tools.mjs';

await import('./build.mjs');
await nest('build');
await import('../build/sample-app/main.js');
