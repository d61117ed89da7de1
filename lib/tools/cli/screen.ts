import { printable } from '../../core/runtime/log.js';

/** To the alternate screen, with no cursor and no wrapping of long lines; and back. */
const ENTER = '\u001b[?1049h\u001b[?25l\u001b[?7l';
const LEAVE = '\u001b[?7h\u001b[?25h\u001b[?1049l';
const HOME = '\u001b[H';
const CLEAR_LINE = '\u001b[2K';
const CLEAR_BELOW = '\u001b[J';
/** In raw mode, Ctrl-C is a key like any other. */
const QUIT_KEYS = ['q', '\u0003'];

/** A terminal that is redrawn in place, and left as it was found. */
export class Screen {
  #lines: readonly string[] = [];

  constructor(quit: () => void) {
    const { stdin, stdout } = process;
    stdout.write(ENTER);
    stdout.on('resize', this.#draw);
    if (!stdin.isTTY) return;
    stdin.setRawMode(true).on('data', (keys) => {
      if (QUIT_KEYS.some((key) => keys.includes(key))) quit();
    });
  }

  show(lines: readonly string[]): void {
    this.#lines = lines;
    this.#draw();
  }

  close(): void {
    const { stdin, stdout } = process;
    stdout.off('resize', this.#draw).write(LEAVE);
    if (stdin.isTTY) stdin.setRawMode(false).pause();
  }

  readonly #draw = (): void => {
    const room = Math.max(1, (process.stdout.rows || 24) - 1);
    const hidden = this.#lines.length - room;
    const footer = hidden > 0 ? `q quits; ${hidden} more lines with --once` : 'q quits';
    const lines = [...this.#lines.slice(0, room), footer].map(
      (line) => CLEAR_LINE + printable(line),
    );
    process.stdout.write(HOME + lines.join('\n') + CLEAR_BELOW);
  };
}
