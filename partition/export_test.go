package partition

// WithoutBackground returns opts for a log that cleans only when told to.
func WithoutBackground(opts Options) Options {
	opts.manualCleaning = true
	return opts
}
