export { RateLimitTester } from './rate-limit-tester.js';
export {
  RateLimitTestingModule,
  type RateLimitTestingOptions,
} from './rate-limit-testing.module.js';
