// Package manifest records which of the files in a partition directory make up the log, and
// how much of the log is durable. Kafka's format says neither, so Kafka cannot tell a torn
// write from lost data, or a lost segment from a gap that compaction left.
//
// It keeps these files beside Kafka's. docs/format.md has their bytes.
//
//   - The mark, kauri.mark, holds the log start offset, the oldest segment, and a summary
//     of the durable part of the last segment, which is called the tail. See [Mark].
//   - The segment list, kauri.segments, holds a summary of each sealed segment, with
//     checksums of its indexes. See [List].
//   - The cut file, kauri.cut, holds the surviving records of the batch that a truncation
//     is splitting.
//   - A set-aside file holds sound batches that recovery had to take out of the log.
//   - The backup file, kauri.backup, says which log a directory is a copy of. See [Backup].
//
// # The mark is the one commit point
//
// A change to several files, such as a truncation or a compaction, goes in four steps:
//
//  1. New files and list entries are written and synced. They do not count yet.
//  2. The mark is committed, with an [Intent] if files must still be changed.
//  3. Old files are removed, renamed or overwritten.
//  4. The mark is committed again, without the intent.
//
// After a crash, the log is as it was if step 2 had not happened. Otherwise the mark says
// what is left to do. [Dir.Survey] describes the log that the mark has committed, whichever
// of the files have caught up with it.
//
// # Shared rules
//
// The writer, read-only logs, logdump and repair must agree on what a directory holds. So
// [TailRule] alone decides whether a bad batch is a torn tail or damage, and [Dir.Look] how
// to read a directory that another process is writing.
package manifest
