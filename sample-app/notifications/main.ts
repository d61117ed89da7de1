import { startService } from '../start-service.js';
import { NotificationsModule } from './notifications.module.js';

await startService(NotificationsModule);
