// Overloads a small shop twice, without the overload option and with it.
//   npm run overload
import { adminLink } from '../admin-page.js';
import { openShop, rush } from './rush.js';
import { CAPACITY } from './shop.module.js';

const SECONDS = 6;

async function main(): Promise<void> {
  console.log(
    `The shop serves ${CAPACITY} requests a second, and gets three times that for ${SECONDS} s.`,
  );
  for (const isProtected of [false, true]) {
    console.log(`\n${isProtected ? 'With' : 'Without'} the overload option:`);
    const shop = await openShop(isProtected);
    const url = await shop.getUrl();
    console.table(await rush(url, SECONDS));
    // At a terminal the protected shop stays open, so that there is time to look.
    if (isProtected && process.stdout.isTTY)
      console.log(`\nThe admin page shows who was shed. End with Ctrl+C.\n  ${adminLink(url)}`);
    else await shop.close();
  }
}

void main();
