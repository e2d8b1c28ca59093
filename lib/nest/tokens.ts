// These use Symbol.for, because the CommonJS and the ESM build can both load in one process.
export const OPTIONS = Symbol.for('nestjs-sluice:options');
export const TEST_OPTIONS = Symbol.for('nestjs-sluice:test-options');
export const ENGINE = Symbol.for('nestjs-sluice:engine');
export const ROUTE_LIST = Symbol.for('nestjs-sluice:route-list');
/** Provides a controller that edge policies leave out, because it is called on others' behalf. */
export const BEYOND_EDGE = Symbol.for('nestjs-sluice:beyond-edge');
