import { STATUS_CODES } from 'node:http';
import { HttpException } from '@nestjs/common';
import { causeOf, RateLimitConfigError, RateLimitStoreError } from '../../util/errors.js';

export interface ErrorBody {
  readonly statusCode: number;
  readonly error: string | undefined;
  readonly message: string;
}

function statusOf(error: unknown): number {
  if (error instanceof RateLimitConfigError) return 400;
  if (error instanceof RateLimitStoreError) return 503;
  if (error instanceof HttpException) return error.getStatus();
  throw error;
}

/** Returns Nest's usual error body, whatever filters the app has. An unknown error is rethrown. */
export function errorBody(error: unknown): ErrorBody {
  const statusCode = statusOf(error);
  return { statusCode, error: STATUS_CODES[statusCode], message: causeOf(error) };
}
