import { startService } from '../start-service.js';
import { PaymentsModule } from './payments.module.js';

await startService(PaymentsModule);
