#!/usr/bin/env node
import { createRequire } from 'node:module';
import { Command } from 'commander';
import { addAccessCommand } from './access-command.js';
import { addDashboardCommand } from './dashboard-command.js';
import { addDoctorCommand } from './doctor-command.js';
import { addDurableCommand } from './durable-command.js';
import { addEventCommands } from './event-commands.js';
import { reportFailure } from './failure.js';
import { addNodesCommand, addRoutesCommand } from './list-commands.js';
import { endQuietlyOnClosedPipe } from './output.js';
import { addRendezvousCommand } from './rendezvous-command.js';
import { addSendCommand } from './send-command.js';
import { addSidecarCommand } from './sidecar-command.js';
import { addTopCommand } from './top-command.js';
import { addTraceCommand } from './trace-command.js';

const { version } = createRequire(import.meta.url)('../../../../package.json') as {
  version: string;
};
// Read here, since a mistake in the arguments is reported before they are parsed.
const wantsJson = process.argv.includes('--json');

const program = new Command('kino')
  .description('Tools for a nestjs-kino network.')
  .version(version);
if (wantsJson) {
  program.configureOutput({
    outputError: (text) => reportFailure(text.replace(/^error: /, '').trim(), true),
  });
}
addNodesCommand(program);
addRoutesCommand(program);
addSendCommand(program);
addEventCommands(program);
addTraceCommand(program);
addTopCommand(program);
addDashboardCommand(program);
addDoctorCommand(program);
addDurableCommand(program);
addAccessCommand(program);
addRendezvousCommand(program);
addSidecarCommand(program);

endQuietlyOnClosedPipe();
program.parseAsync().catch((error) => reportFailure(error, wantsJson));
