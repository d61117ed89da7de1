import 'reflect-metadata';
import { KinoMessage } from 'nestjs-kino';

/** A step of a flow, which goes on to each service of `path` in turn. */
@KinoMessage('relay')
export class Relay {
  index!: number;
  path!: string[];
  /** Whether a caller waits for `Arrived`. */
  isAwaited!: boolean;
}

/** The end of that flow. */
@KinoMessage('arrived')
export class Arrived {}

/** An event of a flood, or a value of a stream. */
export interface Numbered {
  index: number;
  text: string;
}
