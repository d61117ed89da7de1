import { defer } from 'rxjs';
import { expect, it } from 'vitest';
import { answering, hearing } from '../../../../support/handlers.js';
import { logs } from '../../../../support/logs.js';
import { completionOf, outcomeOf } from '../../../../support/replies.js';
import { ask } from '../../../../support/traffic.js';
import { latch, until } from '../../../../support/waiting.js';
import { MathController } from './math.js';
import type { Transport } from './transport.js';

export function events({ serve, isKino }: Transport) {
  it('sends an event that nobody subscribes to', async () => {
    const heard: unknown[] = [];
    const client = await serve(hearing('notification', (data) => heard.push(data)));
    client.emit('notification', true);
    await expect.poll(() => heard, { timeout: 5_000, interval: 5 }).toEqual([true]);
  });

  it('sends an event once, however many subscribe to it', async () => {
    const heard: unknown[] = [];
    const client = await serve(hearing('notification', (data) => heard.push(data)));
    const emitting = client.emit('notification', 'first');
    await Promise.all([completionOf(emitting), completionOf(emitting)]);
    client.emit('notification', 'last');
    await until(() => heard.includes('last'));
    expect(heard).toEqual(['first', 'last']);
  });

  it('gives one undefined and completes, without waiting for the handler', async () => {
    const finish = latch();
    const client = await serve(hearing('notification', () => finish.opened));
    expect(await outcomeOf(client.emit('notification', 1))).toStrictEqual({ values: [undefined] });
    finish.open();
  });

  it('tells of an event that its service does not listen to, where TCP is silent', async () => {
    const client = await serve(MathController);
    const { error } = await outcomeOf(client.emit('unheard', 1));
    expect((error as Error | undefined)?.message).toBe(
      isKino ? 'Nothing in "math" listens to "unheard".' : undefined,
    );
  });

  it('starts events in the order sent', async () => {
    const heard: unknown[] = [];
    const client = await serve(hearing('number', (data) => heard.push(data)));
    const numbers = Array.from({ length: 200 }, (_, index) => index);
    for (const number of numbers) client.emit('number', number);
    await until(() => heard.length === numbers.length);
    expect(heard).toEqual(numbers);
  });

  it('runs every handler of an event, even when one fails or is slow', async () => {
    const heard: string[] = [];
    const finish = latch();
    const client = await serve(
      hearing('notification', () => Promise.reject(new Error('broken listener'))),
      hearing('notification', () => heard.push('slow') && finish.opened),
      hearing('notification', () => heard.push('quick')),
    );
    client.emit('notification', true);
    await until(() => heard.length === 2);
    finish.open();
    expect(heard.toSorted()).toEqual(['quick', 'slow']);
    await until(() => logs.includes('error: broken listener'));
  });

  it('subscribes to the Observable that an event handler returns', async () => {
    const heard: unknown[] = [];
    const client = await serve(hearing('lazy', (data) => defer(async () => heard.push(data))));
    client.emit('lazy', 1);
    await until(() => heard.length > 0);
    expect(heard).toEqual([1]);
  });

  it('runs a message handler on an event', async () => {
    const heard: unknown[] = [];
    const client = await serve(answering('question', (data) => heard.push(data)));
    client.emit('question', 'ignored answer');
    await until(() => heard.length > 0);
    expect(heard).toEqual(['ignored answer']);
  });

  it('has an event handler answer a request', async () => {
    const client = await serve(hearing('notification', (data) => data + 1));
    expect(await ask(client, 'notification', 1)).toBe(2);
  });
}
