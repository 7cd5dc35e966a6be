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
//     data and never a silent cut. Only a torn tail is removed, and one that holds
//     a sound batch is saved and reported.
//   - A failed sync is final: every later write fails until the log is opened
//     again. A full disk or a lack of descriptors is not: the append fails whole
//     and may be tried again.
//   - Every method is safe for concurrent use, and readers do not hold up
//     writers. The log keeps none of the caller's bytes, and the records that a
//     read returns are the caller's to keep.
//
// docs/durability.md gives the contract in full, with its limits.
package partition
