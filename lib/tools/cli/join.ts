import { Option, type Command } from 'commander';
import { addressList, formatAddress } from '../../core/network/address.js';
import { DEFAULT_RENDEZVOUS } from '../../core/rendezvous/rendezvous-options.js';
import type { LogSink } from '../../core/runtime/log.js';
import { systemRuntime } from '../../core/runtime/runtime.js';
import { createNode, type NodeApi } from '../../node/node-api.js';
import { settingsOf, type NodeOptions } from '../../node/options.js';
import { TOOL_SERVICE } from '../inspect/survey.js';
import { addSecretOptions, readSecurity, type SecretFlags } from './secret.js';

export interface JoinFlags extends SecretFlags {
  rendezvous: string;
}

export function addJoinOptions(command: Command): Command {
  return addSecretOptions(
    command.addOption(
      new Option('-r, --rendezvous <addresses>', 'where the network meets')
        .env('KINO_RENDEZVOUS')
        .default(formatAddress(DEFAULT_RENDEZVOUS)),
    ),
  );
}

const silent: LogSink = { log() {}, warn() {}, error() {} };

/** A node for a tool, not yet started. It logs nothing: a tool says what matters itself. */
export async function toolNode(flags: JoinFlags, more: NodeOptions = {}): Promise<NodeApi> {
  const { rendezvous } = flags;
  // Checked here too, so that the error names what its reader has typed.
  addressList(rendezvous, '--rendezvous or KINO_RENDEZVOUS');
  const security = await readSecurity(flags);
  const options = {
    rendezvous,
    ...security,
    service: security.credential ? undefined : TOOL_SERVICE,
  };
  // A command ends in a moment, so it cannot keep events for a service that is restarting.
  return createNode(
    settingsOf({ ...options, restartGraceMs: 0, fastPath: false, ...more }),
    systemRuntime(silent),
  );
}
