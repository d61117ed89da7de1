import type { Command } from 'commander';
import { withMessage } from './compose.js';
import { toJsonText } from '../messages/json-output.js';
import { addMessageCommand, expectOption, type MessageFlags } from './message-flags.js';
import { print } from './output.js';
import { requestEach } from '../messages/replies.js';

type Flags = MessageFlags & { withType?: boolean };

export function addSendCommand(program: Command): void {
  addMessageCommand(program, 'send', 'send a request, and print the reply as JSON')
    .addOption(expectOption())
    .option('--with-type', 'print {"type","value"}, to tell typed replies apart')
    .action((pattern: string, payload: string | undefined, flags: Flags) =>
      withMessage({ pattern, payload, flags, distribution: 'unicast' }, (composed) => {
        let count = 0;
        return requestEach(composed, (answer, { isLast }) => {
          const isOnly = count++ === 0 && isLast;
          const indent = isOnly && process.stdout.isTTY && !flags.json ? 2 : undefined;
          return print(toJsonText(flags.withType ? answer : answer.value, indent).split('\n'));
        });
      }),
    );
}
