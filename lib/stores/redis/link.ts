import type { Log } from '../../util/log.js';
import type { Clock } from '../../util/time.js';
import type { StoreObserver } from '../store.js';
import type { Connection } from './connection/connection.js';
import type { Channel } from './fleet/channel.js';
import type { KeyLayout } from './key-layout.js';

/** What the store, the fleet and the live settings share. */
export interface RedisLink {
  readonly connection: Connection;
  readonly channel: Channel;
  readonly layout: KeyLayout;
  readonly testClock: Clock | undefined;
  readonly observer: StoreObserver;
  readonly log: Log;
}
