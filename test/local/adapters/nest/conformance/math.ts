import { Controller } from '@nestjs/common';
import { MessagePattern } from '@nestjs/microservices';
import { from, of } from 'rxjs';

const total = (numbers: number[]) => numbers.reduce((a, b) => a + b, 0);

@Controller()
export class MathController {
  @MessagePattern({ cmd: 'sum' })
  sum(numbers: number[]) {
    return total(numbers);
  }

  @MessagePattern({ cmd: 'asyncSum' })
  async asyncSum(numbers: number[]) {
    return total(numbers);
  }

  @MessagePattern({ cmd: 'streamSum' })
  streamSum(numbers: number[]) {
    return of(total(numbers));
  }

  @MessagePattern('math.sum')
  namedSum(numbers: number[]) {
    return total(numbers);
  }

  @MessagePattern('math.each')
  each(numbers: number[]) {
    return from(numbers);
  }
}
