/** One result of `kino doctor`. */
export interface Finding {
  readonly check:
    'rendezvous' | 'secret' | 'access' | 'join' | 'node' | 'bridge' | 'link' | 'route';
  readonly status: 'ok' | 'warn' | 'fail';
  readonly message: string;
  readonly remedy?: string;
}
