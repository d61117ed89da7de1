import { startService } from '../start-service.js';
import { OrdersModule } from './orders.module.js';

await startService(OrdersModule);
