// Package partition is a durable, segmented log in Kafka's file format.
//
// These things always hold:
//
//   - Each record gets the next offset. The log holds the offsets from
//     [Log.StartOffset] up to [Log.EndOffset], less any that compaction took.
//   - When [Log.Append] returns, its records survive a power cut, unless
//     [Options.NoSync] is set. One call's records are stored whole or not at all.
//   - Readers see only records that Append could have acknowledged, and every
//     read but [Log.ReadBatches] checks a CRC. Damage is an [ErrCorrupt], never
//     data and never a silent cut. Only a torn tail is removed, and a torn tail
//     that holds a sound batch is saved and reported.
//   - A failed sync is final: every later write fails until the log is opened
//     again. A full disk or a lack of descriptors is not: the append fails whole
//     and may be tried again.
//   - Every method is safe for concurrent use, and readers do not hold up
//     writers. A call that races with [Log.Close] completes or returns [ErrClosed].
//   - The log keeps none of the caller's bytes, and the records that a read
//     returns are the caller's to keep. Only [Log.Visit] lends them.
//
// A log is a directory of segments. All but the last are sealed, and change only
// by being replaced or deleted whole. The last is the tail (Kafka's active segment).
// Beside them lies the mark, a small file that says which segments make up the log
// and how much of the tail is synced. Writing the mark is the one commit point of
// every change to the set of files, so after a crash [Open] finds either the state
// before a change or a record of what is left to do.
//
// A program with many logs opens them in a [Set], where they share their syncs and descriptors.
//
// docs/durability.md gives the contract in full, with its limits. The comment that
// opens log.go is the map of the source.
package partition
