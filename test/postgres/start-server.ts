import { PostgresServer } from '../../bench/support/postgres-server.js';

export default async function () {
  const server = await PostgresServer.create();
  process.env.TEST_POSTGRES_URL = server.url;
  return () => server.close();
}
