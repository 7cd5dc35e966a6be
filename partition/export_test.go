package partition

// WithoutBackground returns opts for a log that cleans only when told to.
func WithoutBackground(opts Options) Options {
	opts.manualCleaning = true
	return opts
}

// WithCollidingKeys returns opts for a log whose keys all have one hash.
func WithCollidingKeys(opts Options) Options {
	opts.keyHash = func([]byte) uint64 { return ^uint64(0) }
	return opts
}
