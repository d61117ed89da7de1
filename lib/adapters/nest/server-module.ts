import { Module } from '@nestjs/common';
import { AppNode } from './app-node.js';
import { buildInPreview } from './nest-internals.js';
import { ServerKino } from './server-kino.js';

/**
 * Provides `ServerKino`, even in Nest's preview mode, where other providers are not built and are
 * `null`. A `main.ts` hands the server to Nest in that mode too. It then gets one without the app's
 * options, which opens no socket.
 */
@Module({
  providers: [
    {
      provide: ServerKino,
      inject: [AppNode],
      useFactory: (app: AppNode | null) => new ServerKino(app ?? new AppNode({})),
    },
  ],
  exports: [ServerKino],
})
export class ServerKinoModule {}

buildInPreview(ServerKinoModule);
