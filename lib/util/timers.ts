// Background timers. They keep neither the process nor the current request's async context alive.
import { outsideRequests } from './outside-requests.js';

export function runAfter(delayMs: number, task: () => void): NodeJS.Timeout {
  return outsideRequests(() => setTimeout(task, delayMs).unref());
}

export function runEvery(intervalMs: number, task: () => void): NodeJS.Timeout {
  return outsideRequests(() => setInterval(task, intervalMs).unref());
}
