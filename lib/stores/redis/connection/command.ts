import { RateLimitStoreError } from '../../../util/errors.js';
import type { Client } from './client.js';
import type { Connection } from './connection.js';
import { Deadlines } from './deadlines.js';

const PATIENT_MS = 5000;
const patientDeadlines = new Deadlines(PATIENT_MS);

interface Link {
  readonly connection: Connection;
  readonly deadlines: Deadlines;
}

type Work<T> = (client: Client, msLeft: number) => Promise<T>;

/** Runs commands that are off the request path, under the same deadline as a decision. */
export function command<T>({ connection, deadlines }: Link, work: Work<T>): Promise<T> {
  return deadlines
    .race(async (deadline) => {
      await connection.open();
      if (!connection.ready) throw new RateLimitStoreError('not connected');
      return work(connection.client, deadlines.msLeft(deadline));
    })
    .catch((error: unknown) => {
      throw connection.explain(error);
    });
}

/** The same for bulk work, which a `timeout` that was chosen for decisions must not cut short. */
export function patientCommand<T>({ connection }: Link, work: Work<T>): Promise<T> {
  return command({ connection, deadlines: patientDeadlines }, work);
}
