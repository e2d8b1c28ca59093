export const PROVERBS = [
  'Still waters run deep.',
  'A rising tide lifts all boats.',
  'You never miss the water till the well runs dry.',
];
