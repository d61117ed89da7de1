import { Logger, type LoggerService } from '@nestjs/common';
import { beforeEach } from 'vitest';

/** Every line that Nest's logger has been given during the current test, as `level: text`. */
export const logs: string[] = [];

const record = (level: string) => (message: unknown) =>
  void logs.push(`${level}: ${message instanceof Error ? message.message : String(message)}`);

export const recordingLogger: LoggerService = {
  log: record('log'),
  warn: record('warn'),
  error: record('error'),
};

Logger.overrideLogger(recordingLogger);
beforeEach(() => void (logs.length = 0));
