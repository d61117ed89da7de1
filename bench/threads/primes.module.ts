import { Controller, Module } from '@nestjs/common';
import { MessagePattern } from '@nestjs/microservices';

@Controller()
class PrimesController {
  /** Pure computation: it allocates nothing, so no collector works for it on another core. */
  @MessagePattern('primes')
  count(below: number): number {
    let count = 0;
    for (let candidate = 2; candidate < below; candidate++) {
      let divisor = 2;
      while (divisor * divisor <= candidate && candidate % divisor !== 0) divisor++;
      if (divisor * divisor > candidate) count++;
    }
    return count;
  }
}

@Module({ controllers: [PrimesController] })
export class PrimesModule {}
