package partition

// budgets are the bounds that several logs share: those of a Set, or those of all
// the logs that were opened alone.
type budgets struct {
	openSegments    int
	compactionBytes int64
}

// newBudgets bounds the segments that stay open, and the memory of the compactions
// that run at once. Zero means the default.
func newBudgets(openSegments int, compactionBytes int64) *budgets {
	return &budgets{openSegments: openSegments, compactionBytes: compactionBytes}
}
