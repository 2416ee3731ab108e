"""A live cluster: login, discovery, watches and metrics. It only ever sends GET."""
