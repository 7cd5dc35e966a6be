package raftlog

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// Entries yields the entries that [Open] would find in dir, in order, and ends after an error.
// It changes nothing and takes no lock, and does without the term and the vote.
func Entries(dir string, opts Options) iter.Seq2[raft.Log, error] {
	return func(yield func(raft.Log, error) bool) {
		log, err := partition.Open(dir, partition.Options{ReadOnly: true, MaxBatchBytes: maxCallBytes, Logger: opts.Logger, FS: cmp.Or(opts.FS, vfs.OS())})
		if err != nil {
			yield(raft.Log{}, adviseTruncate(err))
			return
		}
		defer log.Close()
		for entry, err := range scanEntries(log, dir) {
			if !yield(entry, adviseTruncate(err)) {
				return
			}
		}
	}
}

// scanEntries ends with an error at an entry that does not decode, or is missing.
func scanEntries(log *partition.Log, dir string) iter.Seq2[raft.Log, error] {
	return func(yield func(raft.Log, error) bool) {
		next := log.StartOffset()
		for r, err := range log.Scan(next) {
			if err != nil {
				yield(raft.Log{}, err)
				return
			}
			if r.Offset != next {
				break
			}
			entry, err := decodeEntry(&r)
			if err != nil {
				yield(raft.Log{}, fmt.Errorf("%s: %w", dir, err))
				return
			}
			if !yield(entry, nil) {
				return
			}
			next++
		}
		if next != log.EndOffset() {
			yield(raft.Log{}, fmt.Errorf("%s: %w: entry %d is missing, and a raft log can have no gap", dir, partition.ErrCorrupt, next))
		}
	}
}
