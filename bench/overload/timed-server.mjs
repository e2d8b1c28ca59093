// A plain server that times the shedder, on the way in and once the response has finished. Every
// other request goes round it, and what the clock itself takes there is subtracted.
import { createServer } from 'node:http';
import { Engine } from '../../dist/esm/limiter/engine.js';
import { parseConfig } from '../../dist/esm/limiter/options/config.js';

const { shedder } = new Engine(parseConfig({ overload: true }), {
  log: console,
  algorithms: [],
  platformTrust: () => () => true,
});
const times = [[], []];
let count = 0;

const server = createServer((request, response) => {
  const side = count++ % 2;
  let [ms, since] = [0, 0];
  const start = () => (since = performance.now());
  const stop = () => (ms += performance.now() - since);
  const proceed = () => {
    stop();
    response.on('finish', () => times[side].push(stop())).end();
  };
  response.on('finish', start);
  start();
  if (side === 0) proceed();
  else shedder.enter(request, response, proceed);
});

const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];
process.on('message', () => {
  const [without, through] = times.map((values) => median(values.splice(0)));
  process.send((through - without) * 1000);
});
process.once('disconnect', () => process.exit());
server.listen(0, '127.0.0.1', () => process.send(server.address().port));
