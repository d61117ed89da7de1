import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { NETWORK } from '../network.js';
import { NotificationsController } from './notifications.controller.js';

@Module({
  imports: [KinoModule.forRoot({ service: 'notifications', ...NETWORK })],
  controllers: [NotificationsController],
})
export class NotificationsModule {}
