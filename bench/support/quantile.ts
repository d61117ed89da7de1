/** The sample that stands at this fraction of the way from the least to the most. */
export function quantile(samples: readonly number[], fraction: number): number {
  return samples.toSorted((a, b) => a - b)[Math.round((samples.length - 1) * fraction)]!;
}
