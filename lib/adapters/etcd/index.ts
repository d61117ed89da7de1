import type { Election } from '../../core/rendezvous/election.js';
import { EtcdCampaign } from './etcd-campaign.js';
import { etcdSettingsOf, type EtcdElectionOptions } from './etcd-options.js';

export type { EtcdElectionOptions } from './etcd-options.js';

/** Elects the leader of a rendezvous cluster through etcd, so the members need no list of each other. */
export function etcdElection(options: EtcdElectionOptions): Election {
  const settings = etcdSettingsOf(options);
  return { start: (candidate) => new EtcdCampaign(candidate, settings) };
}
