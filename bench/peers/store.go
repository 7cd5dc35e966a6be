package main

// A store is one contestant, open. Records are numbered from 0.
type store interface {
	// append stores values with one call. If shared is set in the setup, many
	// goroutines call it at once.
	append(values [][]byte) error
	// wait returns once all that was appended is as safe as the setup asked.
	wait() error
	// count returns how many records the store says it holds.
	count(size int) (int64, error)
	close() error
}

// A reader is a store that can be read. The values are the caller's to keep.
type reader interface {
	get(i int64) ([]byte, error)
	scan(count int64, visit func(value []byte) error) error
}

// A tidier is a store that reads faster once it has reorganised itself.
type tidier interface {
	tidy() error
}

type durability int

const (
	unsynced  durability = iota
	synced               // before each call returns
	pipelined            // by the time wait returns
)

// A setup is what a row asks of a store.
type setup struct {
	durability durability
	shared     bool
	cacheBytes int64 // for a store that caches in its own memory
}

// A contestant is a named way to open a store.
type contestant struct {
	name string
	open func(dir string, s setup) (store, error)
}

// scanByGet is the scan of a store that has no iterator.
func scanByGet(r reader, count int64, visit func([]byte) error) error {
	for i := range count {
		value, err := r.get(i)
		if err != nil {
			return err
		}
		if err := visit(value); err != nil {
			return err
		}
	}
	return nil
}
