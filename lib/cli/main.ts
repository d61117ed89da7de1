#!/usr/bin/env node
import { Command } from 'commander';
import { addDoctorCommand } from './doctor-command.js';
import { addEventCommands } from './event-commands.js';
import { reportFailure } from './failure.js';
import { addNodesCommand, addRoutesCommand } from './list-commands.js';
import { endQuietlyOnClosedPipe } from './output.js';
import { addRendezvousCommand } from './rendezvous-command.js';
import { addSendCommand } from './send-command.js';
import { addTopCommand } from './top-command.js';
import { addTraceCommand } from './trace-command.js';

const program = new Command('kino').description('Tools for a nestjs-kino network.');
addNodesCommand(program);
addRoutesCommand(program);
addSendCommand(program);
addEventCommands(program);
addTraceCommand(program);
addTopCommand(program);
addDoctorCommand(program);
addRendezvousCommand(program);

let wantsJson = false;
program.hook('preAction', (_, command) => void (wantsJson = command.opts().json === true));
endQuietlyOnClosedPipe();
program.parseAsync().catch((error) => reportFailure(error, wantsJson));
