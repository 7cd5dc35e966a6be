// Package queue is a durable queue on disk. Writers put records, named readers take and
// acknowledge them, and a record is deleted once every reader has acknowledged it.
//
// These things always hold:
//
//   - When [Queue.Put] returns, its records survive a power cut. One call's records are
//     stored whole or not at all.
//   - Each reader gets the records in order, at least once. After a crash it resumes at or
//     before the first record that it has not acknowledged, and never after it.
//   - A reader goes without a record only by the choice of [DropOldest] or
//     [Options.SetAsideDamage], and [Reader.Missed] counts those.
//   - The directory never takes more than [Options.MaxBytes], side files included.
//   - Every method is safe for concurrent use. A call that races with [Queue.Close]
//     completes or returns [ErrClosed].
//
// The directory holds the records as an ordinary log of package partition, in records/, and
// the readers' acknowledgements in kauri.readers. docs/library.md is the guide.
package queue
