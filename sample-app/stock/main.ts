import { startService } from '../start-service.js';
import { StockModule } from './stock.module.js';

await startService(StockModule);
