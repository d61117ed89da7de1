import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { NotificationsController } from './notifications.controller.js';

@Module({
  imports: [
    KinoModule.forRoot({ service: 'notifications', rendezvous: process.env.KINO_RENDEZVOUS }),
  ],
  controllers: [NotificationsController],
})
export class NotificationsModule {}
