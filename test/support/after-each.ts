import { cleanUp } from './cleanup';

afterEach(cleanUp);
