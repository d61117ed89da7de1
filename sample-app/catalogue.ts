/** What the shop sells, with prices in cents. */
export const PRICES = { beans: 1_450, kettle: 6_900, 'espresso-machine': 129_000 };

export type Product = keyof typeof PRICES;
