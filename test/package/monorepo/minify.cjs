// Nest's own settings for webpack or rspack, with class and function names minified too.
module.exports = (options) => ({
  ...options,
  optimization: { ...options.optimization, minimize: true, concatenateModules: true },
});
