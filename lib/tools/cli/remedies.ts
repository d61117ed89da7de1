import { dialAddress, isLoopback } from '../../core/network/address.js';

const SAME_SECRET =
  'Give the secret that the rendezvous has, in KINO_SECRET or with --secret-file.';

/** The first that matches the reason applies. */
const RENDEZVOUS_REMEDIES: [RegExp, string][] = [
  [
    /has no credential/,
    'Set KINO_CREDENTIAL or --credential-file. "kino access add" makes a credential.',
  ],
  [
    /does not list the key|is that of/,
    'Check that the rendezvous has the access file that lists this key, and that it has not been revoked.',
  ],
  [
    /lacks the key/,
    `Check that the rendezvous runs with --access, and that this credential was made after its key. ${SAME_SECRET}`,
  ],
  [
    /this side has a secret/,
    'Unset KINO_SECRET and KINO_SECRET_FILE, or start the rendezvous with that secret.',
  ],
  [/or is not nestjs-kino/, `${SAME_SECRET} If it has none, check that the port is its own.`],
  [/secret/, SAME_SECRET],
  [
    /nothing accepts/,
    'Start one with "kino rendezvous", or give its address in KINO_RENDEZVOUS or with --rendezvous.',
  ],
  [/as a proxy does/, 'Check that the rendezvous runs, and that the proxy forwards to its port.'],
  [/belongs to a|not nestjs-kino/, 'Give the address of the rendezvous, not that of a service.'],
  [/protocol version/, 'Use a release of nestjs-kino that speaks the protocol of the rendezvous.'],
  [/resolve|ENOTFOUND|EAI_/, 'Check the spelling of the name, and that this host can look it up.'],
];

export function remedyForRendezvous(problem: string): string {
  return (
    RENDEZVOUS_REMEDIES.find(([reason]) => reason.test(problem))?.[1] ??
    'Check that it runs, that the port is its own, and that no firewall is in the way.'
  );
}

export function remedyForNode(address: string, problem: string): string {
  if (/key|credential/.test(problem)) {
    return 'Give that service a credential that the access file lists, and the same "secret".';
  }
  if (/secret/.test(problem)) {
    return 'Give that service the same "secret", and check that no other program has its address.';
  }
  if (/as a proxy does/.test(problem)) {
    return 'Check that the process runs, and that the proxy forwards to its "listen" port.';
  }
  if (/is connected/.test(problem)) {
    return 'Its event loop is blocked. Look for long synchronous work in that service.';
  }
  const where = isLoopback(dialAddress(address, 'address').host)
    ? 'A loopback address works only on its own host.'
    : 'Open the port in any firewall on the way.';
  return (
    'Check that the process runs and is not stuck, and that its "advertise" option gives an ' +
    `address that leads to its "listen" port. ${where}`
  );
}
