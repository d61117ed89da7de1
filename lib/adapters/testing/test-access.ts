import { readFileSync } from 'node:fs';
import type { PolicyDocument, ServiceEntry } from '../../core/access/policy-document.js';
import { parsePolicy } from '../../core/access/policy-text.js';
import { Credential, RENDEZVOUS } from '../../core/network/credential.js';
import type { SecurityOptions } from '../../core/network/security.js';
import type { PolicyReader, PolicySource } from '../../core/rendezvous/policy-keeper.js';

/** The services of a test's own client and of its stubs, unless the test names others. */
export const TEST_CLIENT = 'test-client';
export const STUB = 'stub';

const ALL = ['*'];
const UNLIMITED: ServiceEntry = {
  keys: [],
  send: ALL,
  handle: ALL,
  hear: ALL,
  relay: [],
  inspect: true,
};

/** The rights of an access file, always enforced, with keys that are made up for one test network. */
export class TestAccess implements PolicySource {
  readonly #credentials = new Map<string, Credential>();
  readonly #document: PolicyDocument;

  constructor(private readonly path: string) {
    const { services } = parsePolicy({
      name: path,
      text: new TextDecoder().decode(readFileSync(path)),
    });
    const pins = [this.#issue(RENDEZVOUS, [])];
    const entries = Object.entries({
      [TEST_CLIENT]: UNLIMITED,
      [STUB]: UNLIMITED,
      ...services,
    }).map(([service, entry]) => [service, { ...entry, keys: [this.#issue(service, pins)] }]);
    this.#document = {
      serial: 1,
      mode: 'enforce',
      rendezvous: { keys: pins },
      services: Object.fromEntries(entries),
    };
  }

  optionsOf(service: string | undefined): SecurityOptions {
    const credential = this.#credentials.get(service!);
    if (credential) return { secret: 'unused', credential: credential.reveal() };
    throw new Error(
      service === undefined
        ? `A test network with an access file needs to know each app's "service". Give it as an option.`
        : `${this.path} does not list the service "${service}".`,
    );
  }

  async start(reader: PolicyReader): Promise<void> {
    reader.take(this.#document);
  }

  close(): void {}

  #issue(service: string, pins: readonly string[]): string {
    const credential = Credential.issue(service, pins);
    this.#credentials.set(service, credential);
    return credential.key;
  }
}
