require('./scenarios.cjs')({});
