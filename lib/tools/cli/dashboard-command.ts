import { Option, type Command } from 'commander';
import { bindAddress, formatAddress, isWildcard } from '../../core/network/address.js';
import { Guard } from '../dashboard/guard.js';
import { DashboardServer } from '../dashboard/server.js';
import { Watch } from '../dashboard/watch.js';
import { addJoinOptions, toolNode, type JoinFlags } from './join.js';
import { requireInspect } from './session.js';
import { readToken } from './secret.js';

interface Flags extends JoinFlags {
  listen: string;
  allowHost?: string[];
  tokenFile?: string;
}

export function addDashboardCommand(program: Command): void {
  const command = program
    .command('dashboard')
    .description('serve a live, read-only page about the network')
    .option('--listen <host:port>', 'address of the page', '127.0.0.1:7480')
    .option('--allow-host <names...>', 'other host names that the page is reached by')
    .addOption(
      new Option(
        '--token-file <path>',
        'file that holds the token, needed beyond loopback; or set KINO_DASHBOARD_TOKEN',
      ).env('KINO_DASHBOARD_TOKEN_FILE'),
    );
  addJoinOptions(command).action(serve);
}

async function serve(flags: Flags): Promise<void> {
  const listen = bindAddress(flags.listen, '--listen');
  const token = await readToken('KINO_DASHBOARD_TOKEN', flags.tokenFile);
  const guard = new Guard({ host: listen.host, allowedHosts: flags.allowHost, token });
  const node = await toolNode(flags);
  const watch = new Watch(node);
  const server = new DashboardServer(watch, guard);
  const { host, port } = await server.listen(listen);
  const close = (): void => {
    watch.stop();
    server.close();
    void node.halt();
  };
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, close);
  try {
    await node.start();
    requireInspect(node);
  } catch (error) {
    close();
    throw error;
  }
  watch.start();
  const url = `http://${formatAddress({ host: isWildcard(host) ? 'localhost' : host, port })}/`;
  console.log(`The dashboard is at ${url}${token ? ' and asks for its token.' : ''}`);
}
