import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium, type Browser, type BrowserContextOptions, type Page } from 'playwright-core';
import { afterAll, beforeAll, expect, onTestFinished } from 'vitest';

function findChromium(): string {
  const folders = (process.env.PATH ?? '').split(delimiter);
  const path =
    process.env.CHROMIUM ?? folders.map((folder) => join(folder, 'chromium')).find(existsSync);
  if (path) return path;
  throw new Error('There is no chromium on PATH. Install it, or set CHROMIUM to its path.');
}

/** Opens pages that fail their test if they throw, break the CSP or ask another server for anything. */
export function useChromium() {
  let browser: Browser;
  beforeAll(async () => {
    const args = ['--disable-gpu', '--disable-quic'];
    browser = await chromium.launch({ executablePath: findChromium(), args });
  });
  afterAll(() => browser.close());

  return async (url: string, options: BrowserContextOptions = {}) => {
    const page = await browser.newPage({ viewport: { width: 1360, height: 860 }, ...options });
    const faults: string[] = [];
    page.on('pageerror', (error) => faults.push(error.message));
    page.on('console', (line) => {
      const isFault = line.type() === 'error' && !line.text().startsWith('Failed to load resource');
      if (isFault) faults.push(line.text());
    });
    page.on('request', (request) => {
      if (!request.url().startsWith(url)) faults.push(request.url());
    });
    onTestFinished(async () => {
      await page.close();
      expect(faults).toEqual([]);
    });
    await page.goto(url);
    return page;
  };
}

/** The texts of what matches, to be asserted once they settle. */
export function textsOf(page: Page, selector: string) {
  return expect.poll(() => page.locator(selector).allTextContents());
}

/** Saves the page in light and dark, under build/screenshots/. */
export async function photograph(page: Page, name: string): Promise<void> {
  for (const colorScheme of ['light', 'dark'] as const) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `build/screenshots/${name}-${colorScheme}.png`, fullPage: true });
  }
}
