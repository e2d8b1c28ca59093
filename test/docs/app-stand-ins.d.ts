// The parts of a reader's own app that the examples mention.
declare const accounts: { byKey(key: string): Promise<{ id: string; plan: string } | undefined> };
declare const billing: { planOf(user: string): Promise<string> };
declare const model: {
  complete(prompt: string, options?: object): Promise<{ text: string; tokens: number }>;
  stream(options: { maxTokens: number }): AsyncIterable<string>;
};
declare class AppModule {}
declare const app: import('@nestjs/common').INestApplication;
declare const subscriptions: {
  of(org: string): Promise<{ calls: number; startedAt: Date; paysOverage: boolean } | undefined>;
};
declare const mail: { send(org: string, text: string): void };
