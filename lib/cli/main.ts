#!/usr/bin/env node
import { Command } from 'commander';
import { describeError, printable } from '../runtime/log.js';
import { addRendezvousCommand } from './rendezvous-command.js';

const program = new Command('kino').description('Tools for a nestjs-kino network.');
addRendezvousCommand(program);

program.parseAsync().catch((error) => {
  console.error(`kino: ${printable(describeError(error))}`);
  process.exitCode = 1;
});
