import { Argument, Option, type Command } from 'commander';
import { coverOf } from '../../core/access/policy.js';
import {
  entryIn,
  LISTS,
  serviceName,
  type ListedRight,
  type PolicyDocument,
} from '../../core/access/policy-document.js';
import { explain } from '../../core/access/refusal-log.js';
import { patternRoute } from '../../core/message/pattern-route.js';
import { inPartition, typedRoute } from '../../core/message/route.js';
import { Credential, RENDEZVOUS } from '../../core/network/credential.js';
import { shortKey } from '../../core/network/keys.js';
import { parseJson } from '../../core/runtime/json-input.js';
import { createPolicyFile, editPolicyFile, readPolicyFile } from './access-file.js';
import { suggest, type SuggestFlags } from './access-suggest.js';
import { addJoinOptions } from './join.js';
import { counted, print, remark } from './output.js';

interface Flags {
  access: string;
  audit?: boolean;
}

export function addAccessCommand(program: Command): void {
  const group = program.command('access').description('keep the file that says who may do what');
  const add = (usage: string, description: string): Command =>
    group
      .command(usage)
      .description(description)
      .addOption(
        new Option('--access <path>', 'the access file')
          .env('KINO_ACCESS')
          .default('kino.access.jsonc'),
      );

  add('init', "write the file, and print the rendezvous's credential")
    .option('--audit', 'start in the mode that refuses nothing, and counts what it would')
    .action(init);
  add(
    'add <service>',
    `list a new key for a service, or for "${RENDEZVOUS}", and print its credential`,
  ).action(addKey);
  add('revoke <service> [key]', 'take a key off the list, or all those of a service').action(
    revoke,
  );
  add(
    'check [service]',
    'say whether a service has a right, and by which rule; or only check the file',
  )
    .addArgument(new Argument('[right]').choices([...LISTS, 'inspect']))
    .argument('[route]', 'a route, or for "relay" a service')
    .action(check);
  addJoinOptions(add('suggest', 'print the rules that the running network needs and lacks'))
    .option('--write', 'add them to the file')
    .action((flags: SuggestFlags) => suggest(flags));
  add('enforce', 'refuse whatever the file does not allow').action((flags: Flags) =>
    setMode('enforce', flags),
  );
  add('audit', 'refuse nothing, and count what the file does not allow').action((flags: Flags) =>
    setMode('audit', flags),
  );
}

async function init({ access, audit }: Flags): Promise<void> {
  const credential = Credential.issue(RENDEZVOUS, []);
  await createPolicyFile(access, audit ? 'audit' : 'enforce', credential.key);
  await handOver(credential, access);
}

async function addKey(name: string, { access }: Flags): Promise<void> {
  const service = name.trim() === RENDEZVOUS ? RENDEZVOUS : serviceName(name, 'service');
  let credential!: Credential;
  await editPolicyFile(access, ({ rendezvous }) => {
    credential = Credential.issue(service, rendezvous.keys);
    return [{ path: pathOfKeys(service), add: credential.key }];
  });
  await handOver(credential, access);
}

/** Standard output has only the credential, so that it can go straight into a file or a variable. */
function handOver(credential: Credential, path: string): Promise<void> {
  const { key, service } = credential;
  remark(
    `${path} now lists the key ${shortKey(key)} for "${service}". Its credential is secret, and is not shown again.`,
  );
  return print([credential.reveal()]);
}

/** `start` may be as short as the key is in a log. */
async function revoke(
  service: string,
  start: string | undefined,
  { access }: Flags,
): Promise<void> {
  let revoked: string[] = [];
  await editPolicyFile(access, (document) => {
    const entry = service === RENDEZVOUS ? document.rendezvous : entryIn(document, service);
    if (!entry) throw new Error(`${access} does not list "${service}".`);
    const { keys } = entry;
    revoked = keys.filter((key) => key.startsWith(start?.trim() ?? ''));
    if (revoked.length === 0)
      throw new Error(`"${service}" has no ${start ? 'such ' : ''}key in ${access}.`);
    if (start !== undefined && (revoked.length > 1 || start.trim().length < 4))
      throw new Error('Give more of the key.');
    if (service === RENDEZVOUS && revoked.length === keys.length)
      throw new Error(
        `The rendezvous needs a key. Run "kino access add ${RENDEZVOUS}" first, and name the old one.`,
      );
    if (document.mode === 'audit') remark('The mode is "audit", so a revoked key still works.');
    return revoked.map((key) => ({ path: pathOfKeys(service), remove: key }));
  });
  await print([
    `Revoked ${counted(revoked.length, 'key')} of "${service}": ${revoked.map(shortKey).join(', ')}.`,
  ]);
}

async function check(
  service: string | undefined,
  right: ListedRight | 'inspect' | undefined,
  name: string | undefined,
  { access }: Flags,
): Promise<void> {
  const document = await readPolicyFile(access);
  const { serial, mode, services } = document;
  if (service === undefined) {
    const size = counted(Object.keys(services).length, 'service');
    return await print([`${access} is valid: serial ${serial}, mode ${mode}, ${size}.`]);
  }
  if (right === undefined || (right === 'inspect') !== (name === undefined))
    throw new Error(
      'Give a service, a right and a route, as in: kino access check orders send payments.charge',
    );
  const entry = entryIn(document, service);
  const subject = right === 'relay' || right === 'inspect' ? (name ?? '') : routeNamed(name!);
  const rule =
    right === 'inspect'
      ? entry?.inspect || undefined
      : entry?.[right].find((each) => coverOf(right, [each])(subject));
  if (rule !== undefined) {
    const line = `"${right}": ${JSON.stringify(rule === true ? rule : [rule])}`;
    return await print([`yes: by the rule ${line} of "${service}"`]);
  }
  process.exitCode = 1;
  await print([
    `no: ${entry ? explain({ service, right, subject }) : `${access} does not list "${service}".`}`,
  ]);
  if (mode === 'audit') remark('The mode is "audit", so for now it is only counted.');
}

async function setMode(mode: PolicyDocument['mode'], { access }: Flags): Promise<void> {
  await editPolicyFile(access, (document) =>
    document.mode === mode ? [] : [{ path: ['mode'], set: mode }],
  );
  await print([`The mode of ${access} is "${mode}".`]);
}

function pathOfKeys(service: string): string[] {
  return service === RENDEZVOUS ? [RENDEZVOUS, 'keys'] : ['services', service, 'keys'];
}

/** The route that errors and logs show under this name, or that of an object pattern. */
function routeNamed(given: string): string {
  const name = given.trim();
  if (name.startsWith('{')) return patternRoute(parseJson({ name: 'the pattern', text: name }));
  const [, pattern = name, version, partition] = /^(.+?)(?:@([^@#]+))?(?:#(.+))?$/.exec(name) ?? [];
  return inPartition(version === undefined ? pattern : typedRoute(pattern, version), partition);
}
