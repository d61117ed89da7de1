import { startService } from '../start-service.js';
import { ShippingModule } from './shipping.module.js';

await startService(ShippingModule);
