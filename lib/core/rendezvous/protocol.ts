import type { SignedPolicy } from '../access/policy.js';
import { parseChecked, ProtocolError, Reader, Writer } from '../link/bytes.js';
import { readGreeting } from '../link/greeting.js';
import type { PeerIdentity } from '../link/hello.js';
import { peerAddress } from '../network/address.js';
import {
  count,
  flag,
  listOf,
  oneOf,
  optional,
  shaped,
  text,
  type Check,
} from '../runtime/checks.js';
import type { Departure } from './departures.js';
import { checkRows, MAX_ROUTES_BYTES, Registration, offersOf, rowsOf } from './registration.js';

const Kind = { Register: 1, Update: 2, Ping: 3, Policy: 4 } as const;
const Is = { Snapshot: 1, Complete: 2 } as const;
export const MAX_POLICY_BYTES = 4 * 1024 * 1024;
const MAX_ID_BYTES = 1024;
const MAX_MEMBERS_BYTES = 16 * 1024;

/**
 * Where a member that is listed by name runs now. When a member restarts at a new IP address, as a
 * Kubernetes pod does, DNS may give the old one for half a minute. Its location is known at once.
 */
export interface Location {
  /** The member's entry in `cluster`. */
  readonly member: string;
  /** Its IP address and port. Behind NAT, they may lead nowhere or to another server. */
  readonly address: string;
  /** The server's id, which is new at each start. It shows whether `address` led to that server. */
  readonly id: string;
}

const checkLocation = shaped<Location>({
  member: peerAddress,
  address: peerAddress,
  id: text,
});

/** How often the leader of a cluster shows its nodes that it is there. */
export const PING_MS = 500;

/** What a server tells nodes about its cluster, which may change while they stay connected. */
export interface ClusterNews {
  readonly members: readonly string[];
  readonly locations?: readonly Location[] | undefined;
}

export function writePing({ members, locations = [] }: ClusterNews): Buffer {
  const out = new Writer().number(Kind.Ping).text(JSON.stringify(members));
  if (locations.length > 0) out.text(JSON.stringify(locations));
  return out.take();
}

/** What it says, if the frame is a ping. */
export function readPing(frame: Buffer): ClusterNews | undefined {
  if (frame[0] !== Kind.Ping) return undefined;
  const input = open(frame, Kind.Ping);
  const read = <T>(check: Check<T>): T =>
    parseChecked(input.text(MAX_MEMBERS_BYTES), 'a ping', check);
  return { members: read(checkMembers), locations: input.isAtEnd ? [] : read(checkLocations) };
}

/** In either direction: from a rendezvous the policy, and from a node a newer one than it was sent. */
export function writePolicy({ json, signature }: SignedPolicy): Buffer {
  return new Writer().number(Kind.Policy).text(json).text(signature).take();
}

/** What it says, if the frame is a policy. */
export function readPolicy(frame: Buffer): SignedPolicy | undefined {
  if (frame[0] !== Kind.Policy) return undefined;
  const input = open(frame, Kind.Policy);
  return { json: input.text(MAX_POLICY_BYTES), signature: input.text(MAX_ID_BYTES) };
}

/** A caller's greeting. Another member of the cluster lists the members; a node does not. */
export interface Introduction {
  readonly members?: readonly string[];
  readonly location?: Location;
  /** A node says who it is, which also shows that it can read a policy. One of 0.2.0 does not. */
  readonly node?: PeerIdentity;
  /** That of the node's policy. If the leader's is lower, the node sends its own first. */
  readonly policySerial?: number;
}

/** How the access file stands at a rendezvous. */
export interface AccessNews {
  readonly serial: number;
  readonly mode: 'audit' | 'enforce';
  /** Only for a caller that may use the tools: why the file is not in force, and whom it has refused of late. */
  readonly fileProblem?: string | undefined;
  readonly refused?: readonly string[] | undefined;
}

/** A server's greeting. */
export interface Welcome extends ClusterNews {
  /** If not, the server hangs up on a node. */
  readonly isLeader: boolean;
  /** Whether the leader pings. */
  readonly isClustered: boolean;
  /** Where else to try, the leader first if it is known. */
  readonly members: readonly string[];
  /** The server's own. Those of the other members are in `locations`. */
  readonly location?: Location | undefined;
  readonly access?: AccessNews | undefined;
}

const checkMembers = listOf(peerAddress);
const checkLocations = listOf(checkLocation);
const checkIntroduction = shaped<Introduction>({
  members: optional(checkMembers),
  location: optional(checkLocation),
  node: optional(shaped<PeerIdentity>({ id: text, service: text, address: text })),
  policySerial: optional(count),
});
const checkWelcome = shaped<Welcome>({
  isLeader: flag,
  isClustered: flag,
  members: checkMembers,
  location: optional(checkLocation),
  locations: optional(checkLocations),
  access: optional(
    shaped<AccessNews>({
      serial: count,
      mode: oneOf('audit', 'enforce'),
      fileProblem: optional(text),
      refused: optional(listOf(text)),
    }),
  ),
});

export function readIntroduction(frame: Buffer): Introduction {
  return readGreeting(frame, 'rendezvous', checkIntroduction);
}

/** If a location was `dialled`, throws unless the answer is from the server that it describes. */
export function readWelcome(frame: Buffer, dialled?: Location): Welcome {
  const welcome = readGreeting(frame, 'rendezvous', checkWelcome);
  if (dialled && dialled.id !== welcome.location?.id)
    throw new ProtocolError('another server answers there');
  return welcome;
}

/** News of the directory: all of it, or what changed since the last update. */
export interface Update {
  readonly isSnapshot: boolean;
  /** Whether every live node has had time to register. Until then, absence means nothing. */
  readonly isComplete: boolean;
  readonly registrations: readonly Registration[];
  readonly removed: readonly string[];
  /** For a node that has just joined: the services that left before it came. */
  readonly departures?: readonly Departure[];
}

/** From a node: its whole registration, which replaces the one before. */
export function writeRegistration(registration: Registration): Buffer {
  const out = new Writer().number(Kind.Register);
  registration.write(out);
  return out.take();
}

export function readRegistration(frame: Buffer): Registration {
  // A copy, since the registration is kept for long and a received frame pins more than its size.
  const registration = Registration.read(open(Buffer.from(frame), Kind.Register));
  registration.parse();
  return registration;
}

export function writeUpdate(update: Update): Buffer {
  const { isSnapshot, isComplete, registrations, removed, departures = [] } = update;
  const out = new Writer().number(Kind.Update);
  out.number((isSnapshot ? Is.Snapshot : 0) | (isComplete ? Is.Complete : 0));
  out.number(registrations.length);
  for (const registration of registrations) registration.write(out);
  out.number(removed.length);
  for (const id of removed) out.text(id);
  for (const { service, agoMs, offers } of departures) {
    out
      .text(service)
      .number(Math.ceil(agoMs))
      .text(JSON.stringify(rowsOf(offers)));
  }
  return out.take();
}

export function readUpdate(frame: Buffer): Update {
  const input = open(frame, Kind.Update);
  const flags = input.number();
  return {
    isSnapshot: (flags & Is.Snapshot) !== 0,
    isComplete: (flags & Is.Complete) !== 0,
    registrations: readList(input, () => Registration.read(input)),
    removed: readList(input, () => input.text(MAX_ID_BYTES)),
    departures: readDepartures(input),
  };
}

/** They take up the rest of the frame. */
function readDepartures(input: Reader): Departure[] {
  const departures: Departure[] = [];
  while (!input.isAtEnd) {
    const [service, agoMs] = [input.text(MAX_ID_BYTES), input.number()];
    const rows = parseChecked(input.text(MAX_ROUTES_BYTES), 'a departure', checkRows);
    departures.push({ service, agoMs, offers: offersOf(rows) });
  }
  return departures;
}

function open(frame: Buffer, kind: number): Reader {
  const input = new Reader(frame);
  if (input.number() !== kind) throw new ProtocolError('a frame is of an unexpected kind');
  return input;
}

function readList<T>(input: Reader, read: () => T): T[] {
  const items: T[] = [];
  for (let left = input.number(); left > 0; left--) items.push(read());
  return items;
}
