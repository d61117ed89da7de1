/** Makes the links of this process, and of those that it starts, go the way that `TEST_PATH` names. */
import { TRAFFIC } from '../../lib/core/network/fast-path/switching-connection.js';
import { trafficFor } from '../fixtures/path-traffic.js';

const preload = new URL('../../build/fixtures/path-preload.js', import.meta.url);

Object.assign(TRAFFIC, trafficFor(process.env.TEST_PATH));
process.env.NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ''} --import=${preload.href}`;
