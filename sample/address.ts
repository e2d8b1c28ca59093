/** Loopback only: the sample's keys and passwords are no secret. */
export const HOST = '127.0.0.1';

const given = process.env.PORT?.trim() || '3000';
if (!/^\d+$/.test(given) || Number(given) > 65_535) {
  console.error(`PORT is '${given}': give a port number, such as 3000.`);
  process.exit(1);
}

export const PORT = Number(given);
