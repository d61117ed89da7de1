import type { View } from '../lib/tools/dashboard/view.js';

const INTERVAL_MS = 1_000;
const PATIENCE_MS = 5_000;
const TOKEN_KEY = 'kino-token';

export type News =
  | { readonly kind: 'view'; readonly view: View }
  | { readonly kind: 'locked'; readonly wasRefused: boolean }
  | { readonly kind: 'unreachable' };

/** Asks the server for its view every second, for as long as the page is visible and let in. */
export class Feed {
  #series = 'all';
  #asked = 0;
  #next: number | undefined;

  constructor(private readonly hear: (news: News) => void) {
    document.addEventListener('visibilitychange', () => void this.#ask());
  }

  follow(series: string): void {
    this.#series = series;
    void this.#ask();
  }

  /** The token lasts as long as the tab, and travels only in a header. */
  unlock(token: string): void {
    sessionStorage.setItem(TOKEN_KEY, token.trim());
    void this.#ask();
  }

  async #ask(): Promise<void> {
    clearTimeout(this.#next);
    const turn = ++this.#asked;
    const news = await this.#fetch().catch((): News => ({ kind: 'unreachable' }));
    if (turn !== this.#asked) return;
    if (news.kind !== 'locked' && !document.hidden) {
      this.#next = setTimeout(() => void this.#ask(), INTERVAL_MS);
    }
    this.hear(news);
  }

  async #fetch(): Promise<News> {
    const token = sessionStorage.getItem(TOKEN_KEY);
    const response = await fetch(`api/view?series=${this.#series}`, {
      headers: token ? { authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    if (response.status === 401) return { kind: 'locked', wasRefused: token !== null };
    return response.ok ? { kind: 'view', view: await response.json() } : { kind: 'unreachable' };
  }
}
