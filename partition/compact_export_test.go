package partition

// WithCollidingKeys returns opts for a log whose keys all have one hash.
func WithCollidingKeys(opts Options) Options {
	opts.keyHash = func([]byte) uint64 { return ^uint64(0) }
	return opts
}

// CompactionIsWaitedFor reports whether Close or a truncation has been called
// and wants the upkeep lock.
func CompactionIsWaitedFor(l *Log) bool { return l.closed.Load() || l.cleaner.waiting.Load() > 0 }
