package partition

// WithCollidingKeys returns opts for a log whose keys all have one hash.
func WithCollidingKeys(opts Options) Options {
	opts.keyHash = func([]byte) uint64 { return ^uint64(0) }
	return opts
}
