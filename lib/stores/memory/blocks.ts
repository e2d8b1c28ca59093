// Starts, lifts and reads the blocks in a counter's live segments. Twin of lua/blocks.lua, which
// explains streaks and trials.
import { DAY_MS } from '../../calendar/time-zone.js';
import { isTrial, type Rule } from '../../model/limit.js';
import { blankSegment, find, Id, replaced, type Segment, type Segments } from './segments.js';

/** The id of the streak that a rule writes, if it has one. */
export function streakId(rule: Rule): number | undefined {
  if (rule.blockMs === 0) return undefined;
  return isTrial(rule) ? Id.trial : rule.blocks && Id.streak;
}

function latestStreak(segments: Segments, rule: Rule): Segments {
  const id = streakId(rule);
  return id ? (find(segments, id) ?? find(segments, Id.streak)) : undefined;
}

function blockEnd({ expiresAt, count }: Segment): number {
  return count > 0 ? expiresAt - DAY_MS : expiresAt;
}

/** The time left of a block or a pause. A block is ignored if the rule has lost its `block` option since. */
export function blockedFor(segments: Segments, rule: Rule, now: number): number {
  const block = find(segments, Id.block);
  const end = block && (rule.blockMs > 0 || block.count > 0) ? block.expiresAt : now;
  const trial = streakId(rule) === Id.trial && find(segments, Id.trial);
  return Math.max(end, trial ? blockEnd(trial) : 0) - now;
}

/** The length of the block that a refusal starts, or 0. */
export function nextBlock(segments: Segments, rule: Rule): number {
  const streak = latestStreak(segments, rule);
  if (!streak || !rule.blocks) return rule.blockMs;
  const [hasBeenServed] = streak.data;
  return hasBeenServed ? rule.blocks[Math.min(streak.count, rule.blocks.length - 1)] : 0;
}

/** Refuses the caller until `end`, or for longer if it is blocked already. */
export function withHold(segments: Segments, end: number, isPause: boolean, now: number): Segments {
  const { expiresAt, count } = find(segments, Id.block) ?? blankSegment(Id.block);
  if (end <= now) return segments;
  const hold = { expiresAt: Math.max(end, expiresAt), count: isPause ? 1 : count };
  return replaced(segments, Id.block, hold, now);
}

export function withBlock(
  segments: Segments,
  rule: Rule,
  [start, end]: readonly number[],
  now: number,
): Segments {
  const [id, latest] = [streakId(rule), latestStreak(segments, rule)];
  if (!isTrial(rule)) segments = withHold(segments, end, false, now);
  if (!id) return segments;
  if (latest && start < blockEnd(latest)) {
    const expiresAt = latest.expiresAt + Math.max(0, end - blockEnd(latest));
    return replaced(segments, id, { ...latest, expiresAt }, now);
  }
  const { count, expiresAt } = latest ?? blankSegment(id);
  const streak = rule.blocks
    ? { expiresAt: end + DAY_MS, count: count + 1, data: [0, expiresAt] }
    : { expiresAt: end, data: [0, 0] };
  return replaced(segments, id, { ...streak, time: start }, now);
}

/** A full refund lifts a block if its charge was inside every window when the block began. */
export function lifted(segments: Segments, rule: Rule, chargedAt: number, now: number): Segments {
  const [block, own] = [find(segments, Id.block), find(segments, streakId(rule))];
  const streak = own && blockEnd(own) > now ? own : undefined;
  const real = isTrial(rule) ? undefined : block;
  const start = streak?.time ?? (real ? real.expiresAt - rule.blockMs : Infinity);
  const isPaused = block?.count === 1;
  if (isPaused || rule.limits.some(({ window }) => start - chargedAt >= window)) return segments;
  if (real) segments = replaced(segments, Id.block, {}, now);
  if (!streak) return segments;
  const earlier = { expiresAt: streak.data[1], time: start, count: streak.count - 1, data: [1, 0] };
  return replaced(segments, streak.id, earlier, now);
}

/** Notes that the caller has been charged at `at`. An enforced charge also ends a trial. */
export function served(segments: Segments, rule: Rule, at: number): Segments {
  for (const streak of [find(segments, Id.streak), find(segments, Id.trial)])
    if (streak && at >= blockEnd(streak)) streak.data = [1, 0];
  const endsTrial = find(segments, Id.trial) && !isTrial(rule);
  return endsTrial ? replaced(segments, Id.trial, {}, at) : segments;
}
