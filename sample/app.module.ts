import { ApolloDriver, type ApolloDriverConfig } from '@nestjs/apollo';
import { Module } from '@nestjs/common';
import { GraphQLModule } from '@nestjs/graphql';
import { RateLimitModule } from 'nestjs-sluice';
import { AccountController } from './account.controller.js';
import { adminPage } from './admin-page.js';
import { BillingController } from './billing.controller.js';
import { ProverbsController } from './proverbs.controller.js';
import { ProverbsGateway } from './proverbs.gateway.js';
import { ProverbsResolver } from './proverbs.resolver.js';
import { rateLimits } from './rate-limits.js';

@Module({
  imports: [
    RateLimitModule.forRoot(rateLimits),
    adminPage(),
    GraphQLModule.forRoot<ApolloDriverConfig>({
      driver: ApolloDriver,
      autoSchemaFile: true,
      includeStacktraceInErrorResponses: false,
    }),
  ],
  controllers: [AccountController, BillingController, ProverbsController],
  providers: [ProverbsGateway, ProverbsResolver],
})
export class AppModule {}
