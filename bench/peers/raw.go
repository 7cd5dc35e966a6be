package main

import "github.com/kauri/kauri/bench/internal/rig"

// raw is one write of a call's payload bytes to the end of a plain file, and
// one fdatasync if the row is synced. A log can beat the latter by
// preallocating, which spares the file system's journal.
var raw = &contestant{"raw", func(dir string, s setup) (store, error) {
	file, err := rig.CreateRaw(dir, s.durability != unsynced)
	return &rawStore{file: file}, err
}}

type rawStore struct {
	file   *rig.Raw
	joined []byte
}

func (r *rawStore) append(values [][]byte) error {
	if len(values) == 1 {
		return r.file.Append(values[0])
	}
	r.joined = r.joined[:0]
	for _, value := range values {
		r.joined = append(r.joined, value...)
	}
	return r.file.Append(r.joined)
}

func (r *rawStore) count(size int) (int64, error) {
	bytes, err := r.file.Size()
	return bytes / int64(size), err
}

func (r *rawStore) wait() error  { return nil }
func (r *rawStore) close() error { return r.file.Close() }
