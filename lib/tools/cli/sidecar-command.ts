import { InvalidArgumentError, Option, type Command } from 'commander';
import { bindAddress, formatAddress } from '../../core/network/address.js';
import type { NodeOptions } from '../../node/options.js';
import { appUrl } from '../sidecar/app.js';
import {
  bindingsOf,
  checkPath,
  NODE_KEYS,
  readConfig,
  SECTIONS,
  type Config,
  type Endpoint,
} from '../sidecar/config.js';
import { Sidecar, type SidecarSettings } from '../sidecar/sidecar.js';
import { Token } from '../token.js';
import { addJoinOptions, type JoinFlags } from './join.js';
import { readSecurity, readToken } from './secret.js';

const DEFAULT_LISTEN = '127.0.0.1:7490';

type Flags = Config & JoinFlags & Partial<Record<'config' | 'tokenFile' | 'appTokenFile', string>>;

export function addSidecarCommand(program: Command): void {
  const command = program
    .command('sidecar')
    .description('join a service in another language to the network, over HTTP and JSON')
    .option('--service <name>', 'the name that the replicas of the app share')
    .option(
      '--listen <host:port>',
      `where the app calls the sidecar (default: "${DEFAULT_LISTEN}")`,
    )
    .option('--app <url>', 'where the sidecar calls the app; without it, the sidecar only sends')
    .option('--app-health <path>', 'it answers 2xx while the app is up (default: its port accepts)')
    .option('--handle <route=/path>', 'a route that the app answers; repeatable', addEndpoint)
    .option('--hear <route=/path>', 'an event that the app hears; repeatable', addEndpoint)
    .option(
      '--durable <route=/path>',
      'a durable event that the app hears; repeatable',
      addEndpoint,
    )
    .option('--config <path>', 'a JSONC file with the same settings, and handler options')
    .option(
      '--node-listen <host:ports>',
      'where other nodes reach the sidecar: a range of three ports or more',
    )
    .option(
      '--advertise <host>',
      'the host that they dial, if that is not the one of --node-listen',
    )
    .option('--fast-path <ports>', 'a range of ports for the fast path, or false')
    .addOption(
      new Option(
        '--token-file <path>',
        'file that holds the token that the app must show; or set KINO_SIDECAR_TOKEN',
      ).env('KINO_SIDECAR_TOKEN_FILE'),
    )
    .addOption(
      new Option(
        '--app-token-file <path>',
        'file that holds the token that the app is shown; or set KINO_APP_TOKEN',
      ).env('KINO_APP_TOKEN_FILE'),
    );
  addJoinOptions(command).action(async (flags: Flags) => {
    const isDefault = command.getOptionValueSource('rendezvous') === 'default';
    const settings = await settingsFrom(flags, isDefault);
    const sidecar = new Sidecar(settings);
    let closing: Promise<void> | undefined;
    const close = (): Promise<void> => (closing ??= sidecar.close());
    for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => void close());
    try {
      console.log(`The sidecar is at http://${formatAddress(await sidecar.start())}`);
    } catch (error) {
      await close();
      throw error;
    }
  });
}

async function settingsFrom(flags: Flags, isRendezvousDefault: boolean): Promise<SidecarSettings> {
  const file = flags.config === undefined ? {} : await readConfig(flags.config);
  const sections = SECTIONS.map((section) => [section, { ...file[section], ...flags[section] }]);
  const config: Config = { ...file, ...flags, ...Object.fromEntries(sections) };
  const node: NodeOptions = {
    ...Object.fromEntries(NODE_KEYS.map((key) => [key, config[key]])),
    ...(await readSecurity(flags)),
    rendezvous: (isRendezvousDefault && file.rendezvous) || flags.rendezvous,
    listen: config.nodeListen,
  };
  if (node.service === undefined && node.credential === undefined)
    throw new Error('Give --service: the name that the replicas of the app share.');
  const bindings = bindingsOf(config);
  if (config.app === undefined && (bindings.length > 0 || config.appHealth !== undefined))
    throw new Error(
      'Give --app, such as http://127.0.0.1:8000: where the sidecar is to call the app.',
    );
  if (
    config.app !== undefined &&
    config.nodeListen !== undefined &&
    !/(\d-\d+|(^|:)0)\s*$/.test(config.nodeListen)
  )
    throw new Error(
      '--node-listen needs a range of ports, such as 0.0.0.0:7500-7502: a sidecar has up to three nodes.',
    );

  const token = await tokenFrom('KINO_SIDECAR_TOKEN', flags.tokenFile);
  const listen = bindAddress(config.listen ?? DEFAULT_LISTEN, '--listen');
  if (config.app === undefined) return { listen, token, node, bindings, app: undefined };
  const app = {
    url: appUrl(config.app),
    healthPath:
      config.appHealth === undefined ? undefined : checkPath(config.appHealth, '--app-health'),
    token: await tokenFrom('KINO_APP_TOKEN', flags.appTokenFile),
  };
  if (app.token.text === token.text)
    throw new Error(
      'KINO_APP_TOKEN must differ from KINO_SIDECAR_TOKEN, since it is sent to whatever listens at --app.',
    );
  return { listen, token, node, bindings, app };
}

async function tokenFrom(variable: string, file: string | undefined): Promise<Token> {
  const text = await readToken(variable, file);
  if (text !== undefined) return new Token(text, variable);
  throw new Error(
    `Set ${variable} or ${variable}_FILE; \`openssl rand -hex 24\` makes a good token.`,
  );
}

function addEndpoint(
  text: string,
  earlier: Record<string, Endpoint> = {},
): Record<string, Endpoint> {
  const [, route, path] = /^(.+?)\s*=\s*(\/.*)$/s.exec(text.trim()) ?? [];
  if (route === undefined) throw new InvalidArgumentError('Write it as route=/path.');
  if (/,[^/]+=\//.test(path!)) throw new InvalidArgumentError('Repeat the flag for each route.');
  if (Object.hasOwn(earlier, route)) throw new InvalidArgumentError('That route is given twice.');
  return { ...earlier, [route]: { path: checkPath(path, route) } };
}
