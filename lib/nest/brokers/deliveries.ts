import type { ArgumentsHost } from '@nestjs/common';
import type { Delivery } from './delivery.js';
import { kafkaDelivery } from './kafka.js';
import { rabbitDelivery } from './rabbitmq.js';

/** On TCP, Redis, NATS and MQTT, Nest takes a message for good. */
const FINAL: Delivery = { isEvent: false };

export function deliveryIn(host: ArgumentsHost): Delivery {
  const context = host.switchToRpc().getContext() ?? {};
  return kafkaDelivery(context) ?? rabbitDelivery(context) ?? FINAL;
}
