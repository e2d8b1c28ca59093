import { FROM_CODE, IN_APPS } from './breadth.mjs';
import { FEATURES, SCALE } from './features.mjs';
import { HEADLINE } from './headline.mjs';

const SECTIONS = {
  Headline: HEADLINE,
  'Algorithms, callers and stores': FROM_CODE,
  'Platforms and GraphQL': IN_APPS,
  Features: FEATURES,
  Scale: SCALE,
};

export const ROWS = Object.entries(SECTIONS).flatMap(([section, rows]) =>
  rows.map((row) => ({ ...row, section, quick: rows === HEADLINE })),
);
