require('./scenarios.cjs')({ secret: 'a secret that every node shares' });
