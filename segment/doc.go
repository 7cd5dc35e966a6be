// Package segment reads, writes and indexes one of Kafka's .log files.
//
// The .log file is the truth. An [Indexer] derives everything else from it: a [Summary] and
// the bytes of the .index, .timeindex and .txnindex files. The same batches always give the
// same bytes, so a stored checksum can prove an index file right.
//
// A batch's CRC leaves out its base offset. So the Indexer adds an offset entry not only
// every 4 KiB, as Kafka does, but also for each batch that follows a gap in offsets. A
// [Reader] given that index can then check every offset: a batch either continues the one
// before it or has an entry.
//
// A position counts bytes, and an offset counts records.
//
// The package works on open files. It creates, renames and removes none. No type here is
// safe for concurrent use, but a Summary and [Indexes] are values that stay valid while
// their Indexer moves on.
package segment
