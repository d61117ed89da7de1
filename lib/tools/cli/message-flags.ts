import { InvalidArgumentError, Option, type Command } from 'commander';
import type { Metadata } from '../../core/message/call-options.js';
import { checkCallOptions, type CallOptions } from '../../node/message-options.js';
import { parseDuration } from '../duration.js';
import { addToolCommand, type ToolFlags } from './session.js';

export interface MessageFlags
  extends ToolFlags, Pick<CallOptions, 'to' | 'node' | 'key' | 'partition' | 'metadata'> {
  file?: string;
  timeout: number;
  wait?: number;
  codec?: 'json' | 'msgpack';
  listen?: string;
  advertise?: string;
  expect?: string[];
}

/** A command that sends one message. */
export function addMessageCommand(program: Command, name: string, description: string): Command {
  return addToolCommand(program, name, description)
    .argument('<pattern>', 'a string, a JSON object, or a typed identity with or without @version')
    .argument(
      '[payload]',
      'JSON, @file, or - for standard input (default: what is piped in, or {})',
    )
    .option('-f, --file <path>', 'file that holds the payload')
    .option('--to <service>', 'only this service')
    .addOption(new Option('--node <id>', 'only this node').hideHelp(name === 'broadcast'))
    .option('--key <key>', 'the same key goes to the same replica')
    .option('--partition <name>', 'only handlers of this partition')
    .option('-m, --metadata <name=value>', 'a pair that follows the flow; repeatable', addPair)
    .addOption(
      new Option('-t, --timeout <time>', 'how long to wait, such as 500ms or 5s')
        .argParser(parseDuration)
        .default(30_000, '30s'),
    )
    .option('--wait <time>', 'how long to wait for a handler to appear', parseDuration)
    .addOption(
      new Option('--codec <name>', 'default: msgpack for typed messages, else json').choices([
        'json',
        'msgpack',
      ]),
    )
    .option('--listen <host:port>', 'where this command listens for later steps of a flow')
    .option('--advertise <host:port>', 'the address that they dial, if that is not --listen');
}

export function expectOption(): Option {
  return new Option(
    '-e, --expect <identity>',
    'a typed message that ends the flow; repeatable, or separated by commas',
  ).argParser(addNames);
}

export function callOptionsOf({
  to,
  node,
  key,
  partition,
  metadata,
  timeout,
}: MessageFlags): CallOptions {
  return checkCallOptions({ to, node, key, partition, metadata, timeoutMs: timeout });
}

function addPair(text: string, earlier: Metadata | undefined): Metadata {
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined) throw new InvalidArgumentError('Write it as name=value.');
  return { ...earlier, [name]: value! };
}

function addNames(text: string, earlier: string[] = []): string[] {
  const names = text.split(',').map((name) => name.trim());
  if (names.includes(''))
    throw new InvalidArgumentError('Give an identity, such as orders.receipt@1.');
  return [...earlier, ...names];
}
