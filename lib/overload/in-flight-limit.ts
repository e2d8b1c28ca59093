import type { InFlight } from './in-flight.js';
import type { Sample } from './sample.js';
import type { Saturation } from './saturation.js';

/** The limit allows this much more latency than with no queue, so that the app is never idle. */
const HEADROOM = { factor: 1.2, ms: 10 };
const MIN_LIMIT = 2;
const SAMPLE = { minMs: 100, maxMs: 1500, size: 30 };
/** A trial has to make requests `speedUp` times quicker, or there was no queue. */
const TRIAL = { speedUp: 2, sampleSize: 12, drainMs: 500 };
/**
 * A probe's throughput as a share of the earlier rate. Above `all` it is unchanged. Below `most` the
 * limit was too low.
 */
const KEPT = { all: 0.9, most: 0.7 };
/** The limit grows while requests wait and none is shed yet, in case it is why they wait. */
const GROWTH = 1.05;
const SAMPLES_BETWEEN_PROBES = 12;
/** A latency that is not worth shortening. */
const SHORT_MS = 30;
/** A limit that no request has waited for in this time is lifted. */
const UNUSED_MS = 2000;

/** Little's law, with headroom. */
function limitFor(rate: number, latencyMs: number): number {
  return Math.max(MIN_LIMIT, Math.ceil(rate * (latencyMs * HEADROOM.factor + HEADROOM.ms)));
}

function isLargeEnough(sample: Sample, size: number, ms: number): boolean {
  return sample.effectiveSize >= size && sample.ms > Math.max(SAMPLE.minMs, ms);
}

/**
 * An adaptive concurrency limit: the fewest requests in flight that keep the app at full throughput.
 * Its phases are like those of TCP BBR. Now and then it halves itself, drains the excess, probes the
 * latency without a queue, and then cruises. The first probe is a trial, which drops the limit unless
 * it has made requests quicker.
 */
export class InFlightLimit {
  value: number;
  /** No request is shed for a limit that is on trial. */
  state: 'trial' | 'proven' | 'failed' = 'trial';
  private phase: 'drain' | 'probe' | 'cruise' = 'drain';
  private rate: number;
  /** The throughput to expect while draining. */
  private queuedRate: number;
  /** The latency at the last probe. */
  private unqueuedMs = 0;
  /** The latency at the last probe that lost throughput, and so surely met no queue. */
  private usualMs: number;
  private samplesSinceProbe = 0;
  private wasShedding = false;
  private usedAt: number;

  constructor(
    private readonly inFlight: Pick<InFlight, 'limited'>,
    private readonly before: Saturation,
    now: number,
  ) {
    this.value = Math.min(limitFor(before.rate, before.usualMs), Math.ceil(before.inFlight / 4));
    this.rate = before.queuedRate;
    this.queuedRate = before.queuedRate;
    this.usualMs = before.usualMs;
    this.usedAt = now;
  }

  /** Whether requests have lately waited for this limit. Call it at each tick. */
  isNeeded(now: number, hasWaiters: boolean): boolean {
    if (hasWaiters) this.usedAt = now;
    return now - this.usedAt <= UNUSED_MS;
  }

  /** Returns true when a new sample should start, as `drain` and `judgeTrial` do. */
  adjust(sample: Sample, hasWaiters: boolean, isShedding: boolean): boolean {
    if (this.phase === 'drain') return this.drain(sample);
    if (this.state === 'trial') return this.judgeTrial(sample);
    const isTimeUp = sample.ms > Math.max(SAMPLE.maxMs, sample.latencyMs * 2);
    if (!isTimeUp && !isLargeEnough(sample, SAMPLE.size, sample.weightedMs)) return false;
    if (this.phase === 'probe') this.endProbe(sample, isShedding);
    else if (hasWaiters) this.cruise(sample, isShedding);
    return true;
  }

  private drain({ ms, responses }: Sample): boolean {
    if (this.inFlight.limited > this.value) {
      const expected = this.queuedRate * ms;
      const minMs = this.state === 'trial' ? TRIAL.drainMs : SAMPLE.minMs;
      if (ms < minMs || expected < SAMPLE.size) return false;
      if (responses > expected / 3) return true;
      // The remaining requests are slow by nature, and waiting for them would leave the app idle.
      this.value = this.inFlight.limited;
    }
    this.phase = 'probe';
    return true;
  }

  private judgeTrial(sample: Sample): boolean {
    const { inFlight, rate, queuedRate } = this.before;
    // The requests in flight when the sample started may have been about to finish anyway.
    const rateOf = (responses: number): number => (responses - this.value) / sample.ms;
    const kept = Math.max(
      rateOf(sample.responses) / rate,
      rateOf(sample.effectiveSize) / queuedRate,
    );
    const speedUp = (kept * inFlight) / this.value;
    const maxMs = (inFlight / queuedRate) * (speedUp > 1 ? 3 : 1);
    const isTimeUp = sample.ms > Math.max(SAMPLE.minMs, maxMs);
    // The latencies of the first responses are still those of the queue, so go by Little's law.
    const isEnough = isLargeEnough(sample, TRIAL.sampleSize, sample.latencyMs * 2);
    if (speedUp > TRIAL.speedUp && (isTimeUp || isEnough)) {
      this.state = 'proven';
      this.endProbe(sample, false);
    } else if (isTimeUp) this.state = 'failed';
    return this.state !== 'trial';
  }

  private startProbe(sample: Sample): void {
    // The moving average lags behind an app that has just become slower.
    if (sample.rate < this.rate * KEPT.most) this.rate = sample.rate;
    this.value = Math.ceil(this.value / 2);
    this.queuedRate = sample.effectiveSize / sample.ms;
    this.phase = 'drain';
  }

  private endProbe(sample: Sample, isShedding: boolean): void {
    const { rate, latencyMs, weightedMs } = sample;
    const kept = rate / this.rate;
    if (kept < KEPT.all) this.usualMs = latencyMs;
    // A probe that has lost no throughput may still have met a queue, so its latency is discounted.
    this.unqueuedMs = Math.min(latencyMs, Math.max(this.usualMs, latencyMs / 1.3));
    this.rate = Math.max(this.rate, rate);
    const mayBeQueued = weightedMs > SHORT_MS && latencyMs > this.usualMs * 2;
    if (mayBeQueued && isShedding && this.value > MIN_LIMIT) return this.startProbe(sample);
    const target = limitFor(this.rate, this.unqueuedMs);
    this.value = kept < KEPT.most ? Math.max(target, this.value * 2) : target;
    this.phase = 'cruise';
    this.samplesSinceProbe = mayBeQueued ? SAMPLES_BETWEEN_PROBES : 0;
  }

  private cruise(sample: Sample, isShedding: boolean): void {
    this.rate += (sample.rate - this.rate) / 3;
    this.samplesSinceProbe++;
    const target = limitFor(Math.max(this.rate, isShedding ? 0 : sample.rate), this.unqueuedMs);
    // Only a probe can tell a longer queue from slower work, for which a lower limit would be wrong.
    const isProbeDue =
      this.samplesSinceProbe >= SAMPLES_BETWEEN_PROBES || target < this.value * KEPT.most;
    if (!isShedding) this.value = Math.max(target, Math.ceil(this.value * GROWTH));
    else if (isProbeDue && sample.weightedMs > SHORT_MS) this.startProbe(sample);
    // When shedding begins, the growth so far has not helped, and is taken back.
    else this.value = this.wasShedding ? Math.max(target, this.value) : target;
    this.wasShedding = isShedding;
  }
}
