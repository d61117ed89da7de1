/** Counts of durations by bucket. Each bucket is a fifth wider than the one before. */
export type Histogram = Record<number, number>;

const BUCKETS_PER_DOUBLING = 4;
const SMALLEST_MS = 0.01;

export function count(histogram: Histogram, durationMs: number): void {
  const bucket = Math.max(
    0,
    Math.round(Math.log2(durationMs / SMALLEST_MS) * BUCKETS_PER_DOUBLING),
  );
  histogram[bucket] = (histogram[bucket] ?? 0) + 1;
}

export function merge(sum: Histogram, other: Histogram): void {
  for (const [bucket, times] of Object.entries(other)) {
    sum[Number(bucket)] = (sum[Number(bucket)] ?? 0) + times;
  }
}

/** The duration that this share of the counts is at or below, to within a tenth. */
export function quantileMs(histogram: Histogram, share: number): number | undefined {
  let left = share * Object.values(histogram).reduce((total, times) => total + times, 0);
  for (const [bucket, times] of Object.entries(histogram)) {
    if (times > 0 && (left -= times) <= 0)
      return SMALLEST_MS * 2 ** (Number(bucket) / BUCKETS_PER_DOUBLING);
  }
  return undefined;
}
