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

// SharingBudgets returns a function that gives options for logs with the same budgets.
func SharingBudgets(maxOpenSegments int, compactionBytes int64) func(Options) Options {
	shared := newBudgets(maxOpenSegments, compactionBytes)
	return func(opts Options) Options {
		opts.budgets = shared
		return opts
	}
}

// SharesWithTheProcess reports whether a log opened with opts draws on the process's budgets.
func SharesWithTheProcess(opts Options) bool { return budgetsFor(&opts) == processBudgets() }
