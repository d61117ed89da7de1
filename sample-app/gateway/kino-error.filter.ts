import { Catch, HttpException, HttpStatus, type ArgumentsHost } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { KinoError, type KinoErrorCode } from 'nestjs-kino';

const STATUSES: Partial<Record<KinoErrorCode, HttpStatus>> = {
  HANDLER_FAILED: HttpStatus.BAD_GATEWAY,
  TIMEOUT: HttpStatus.GATEWAY_TIMEOUT,
};

/** Turns a failed call into an HTTP response. `mayHaveRun: false` means that a retry is safe. */
@Catch(KinoError)
export class KinoErrorFilter extends BaseExceptionFilter {
  override catch({ code, route, mayHaveRun, details }: KinoError, host: ArgumentsHost): void {
    const status = STATUSES[code] ?? HttpStatus.SERVICE_UNAVAILABLE;
    super.catch(new HttpException({ code, route, mayHaveRun, details }, status), host);
  }
}
