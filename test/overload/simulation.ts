import { LoadController, ShadowController } from '../../lib/overload/load-controller';
import { Pacer } from '../../lib/overload/pacer';
import { RouteStats } from '../../lib/overload/routes';
import { SimulatedLoop } from './simulated-loop';

const { log, floor, imul } = Math;
const READ_MS = 0.03;
const ANSWER_MS = 0.03;

function seeded(seed) {
  let state = imul(seed, 0x9e3779b1);
  return () => {
    state = (state + 0x6d2b79f5) | 0;
    let bits = imul(state ^ (state >>> 15), state | 1);
    bits ^= bits + imul(bits ^ (bits >>> 7), bits | 61);
    return (((bits ^ (bits >>> 14)) >>> 0) + 0.5) / 2 ** 32;
  };
}

class Request {
  startedAt = 0;
  outcome = undefined;
  state = 'working';
  endedAt = Infinity;
  wouldBeShed = false;
  goneAt;
  sentAt;
  rank;
  kind;
  loop;

  constructor(readonly route) {}

  isGone() {
    return this.loop.time > this.goneAt;
  }

  progress() {
    return this.state as never;
  }
}

/**
 * An app behind the real pacer and controller. A handler is a generator that yields what it does:
 * `cpu`, `sleep`, a pool's `query`, or `transfer`.
 */
export class Simulation {
  readonly loop = new SimulatedLoop();
  readonly requests = [];
  readonly controller;
  readonly random;
  /** The time of each tick at which there was an in-flight limit. */
  readonly limitedAt = [];
  /** The times at which an overload began or ended. */
  readonly changes = [];
  private readonly pacer;
  private readonly routes = new Map();
  private readonly unaccepted = [];

  constructor(seed, { maxWaitMs = undefined, shadow = false } = {}) {
    this.random = seeded(seed);
    this.controller = new (shadow ? ShadowController : LoadController)<Request>({
      maxWaitMs,
      overloadChanged: () => this.changes.push(this.loop.time),
      shed: (request) => (shadow ? (request.wouldBeShed = true) : this.finish(request, 'shed')),
    });
    this.pacer = new Pacer<Request>(this.controller, this.loop, (request) => this.run(request));
    this.loop.every(50, () => this.controller.limit && this.limitedAt.push(this.loop.time));
  }

  exponential = (mean) => -mean * log(this.random());
  oneOf = (prefix, count) => () => prefix + floor(this.random() * count);

  cpu = (ms) => (done) => (this.loop.spend(ms), done());
  sleep = (ms) => (done) => this.loop.at(this.loop.time + ms, done);
  transfer = (ms) => (done, request) => ((request.state = 'transferring'), this.sleep(ms)(done));

  /** Gives the `query` of a pool with so many connections. */
  pool(size) {
    const waiting = [];
    let free = size;
    const use = ([ms, done]) =>
      this.sleep(ms)(() => {
        if (waiting.length > 0) use(waiting.shift());
        else free++;
        done();
      });
    return (ms) => (done) => (free > 0 ? (free--, use([ms, done])) : waiting.push([ms, done]));
  }

  /** Sends requests at random times, whatever becomes of the earlier ones. */
  traffic({ perSecond, from = 0, to, ...kind }) {
    const sendAt = (time) =>
      time < to &&
      this.loop.at(time, () => {
        sendAt(time + this.exponential(1000 / perSecond));
        this.send(kind, time);
      });
    sendAt(from + this.exponential(1000 / perSecond));
  }

  burst({ count, at, ...kind }) {
    for (let index = 0; index < count; index++) this.loop.at(at, () => this.send(kind, at));
  }

  /** What became of the requests that were sent between two times. */
  between(from, to, name = undefined) {
    const sent = this.requests.filter(
      ({ sentAt, kind }) => sentAt >= from && sentAt < to && (!name || kind.name === name),
    );
    const served = sent.filter(({ outcome }) => outcome === 'served');
    const times = served.map(({ sentAt, endedAt }) => endedAt - sentAt).sort((a, b) => a - b);
    return {
      sent,
      shed: sent.filter(({ outcome }) => outcome === 'shed').length,
      share: served.length / sent.length,
      perSecond: (served.length * 1000) / (to - from),
      p99: times[floor(times.length * 0.99)],
    };
  }

  private send(kind, sentAt) {
    const { route = '/', priority = 'normal', caller = () => 'one', patienceMs = Infinity } = kind;
    if (!this.routes.has(route)) this.routes.set(route, new RouteStats());
    const request = Object.assign(new Request(this.routes.get(route)), {
      kind,
      sentAt,
      goneAt: sentAt + patienceMs,
      rank: { priority, caller: { id: caller() } },
      loop: this.loop,
    });
    this.requests.push(request);
    if (!kind.connects) this.read(request);
    else if (this.unaccepted.push(request) === 1) this.accept();
  }

  /** As Node does, one connection in each turn. */
  private accept() {
    this.loop.at(this.loop.time + 0.001, () => {
      const request = this.unaccepted.shift();
      if (this.unaccepted.length > 0) this.accept();
      this.read(request);
    });
  }

  private read(request) {
    this.loop.spend(READ_MS);
    if (this.pacer.tryStart(request, request.kind.connects)) return this.run(request);
    this.controller.enqueue(request, request.rank, this.loop.time);
    this.pacer.wake();
  }

  private run(request) {
    const steps = request.kind.handler();
    const proceed = () => {
      const { done, value } = steps.next();
      if (!done) return value(proceed, request);
      this.finish(request, request.isGone() ? 'too late' : 'served');
      request.state = 'answered';
      if (request.outcome === 'served') this.pacer.finish(request);
    };
    proceed();
  }

  private finish(request, outcome) {
    this.loop.spend(ANSWER_MS);
    request.outcome = outcome;
    request.endedAt = this.loop.time;
  }
}
