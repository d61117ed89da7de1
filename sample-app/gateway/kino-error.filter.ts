import { Catch, HttpException, HttpStatus, type ArgumentsHost } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { KinoError, type KinoErrorCode } from 'nestjs-kino';

/** A 503 invites a retry, so it is only for a call of which no step can have run. */
function statusOf(code: KinoErrorCode, mayHaveRun: boolean): HttpStatus {
  if (code === 'TIMEOUT') return HttpStatus.GATEWAY_TIMEOUT;
  return mayHaveRun ? HttpStatus.BAD_GATEWAY : HttpStatus.SERVICE_UNAVAILABLE;
}

/** Turns a failed call into an HTTP response. `mayHaveRun: false` means that a retry is safe. */
@Catch(KinoError)
export class KinoErrorFilter extends BaseExceptionFilter {
  override catch({ code, route, mayHaveRun, details }: KinoError, host: ArgumentsHost): void {
    const status = statusOf(code, mayHaveRun);
    super.catch(new HttpException({ code, route, mayHaveRun, details }, status), host);
  }
}
